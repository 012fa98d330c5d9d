#pragma once

#include <map>
#include <optional>
#include <vector>

#include "common/protocol/job_messages.hpp"
#include "rendezvousd/diagnosis/holdup.hpp"

namespace dlaunch {

/// Names the cause of one attempt's failure: the earliest that did not follow from another. It groups the rest.
/// Agents report as failures only the deaths that dlaunch did not bring about.
class Blame {
public:
    void rank_failed(const std::string& host, int node_rank, const RankFailed& failure, TimePoint now);
    void rank_finished(int rank) { first_finished_ = first_finished_.value_or(rank); }
    void ranks_stopped(int count);
    /// `culprit_runs`: the verdict names a rank that is yet to be stopped.
    void hung(const Verdict& verdict, bool culprit_runs, TimePoint now);
    /// Notes that a node was lost or cannot go on.
    void other_cause(const Verdict& verdict, TimePoint now);

    /// Keeps who held the others up before a timeout. It is told unless a surer cause turns up.
    void note_holdup(Holdup holdup) { holdup_ = std::move(holdup); }

    void told_to_stop(const Verdict& verdict) { stop_ = stop_.value_or(verdict); }

    /// Whether there is a cause or a request to stop. Ranks that merely lost a peer do not count.
    [[nodiscard]] bool knows_cause() const { return stop_ || (cause_ && cause_->certainty < Certainty::sizes_differ); }
    /// Whether a rank has given up waiting for a peer, or met one whose tensor did not fit, and nobody knows which yet.
    [[nodiscard]] bool needs_comparison() const { return has_timeout_ && !holdup_ && !knows_cause(); }
    /// What the ranks that died of a collective were waiting in.
    [[nodiscard]] const std::vector<RankFailed>& victims() const { return victims_; }
    [[nodiscard]] bool was_told_to_stop() const { return stop_.has_value(); }
    /// Whether some rank did not run to its end, or something else went wrong.
    [[nodiscard]] bool anything_amiss() const { return stop_ || cause_ || stopped_ > 0; }
    [[nodiscard]] Verdict verdict() const;

    /// Text that is equal for attempts that failed alike. Empty unless the cause is a rank's own error.
    [[nodiscard]] std::string signature() const;
    /// The ranks that failed as the culprit did, and the culprit.
    [[nodiscard]] std::vector<int> ranks_alike() const;

private:
    /// How sure it is that something is the cause. A surer one wins, whenever it came.
    enum class Certainty { certain, doubtful, sizes_differ, lost_peer };
    struct Cause {
        Certainty certainty = Certainty::certain;
        TimePoint onset;
        Verdict verdict;
        std::string signature;
        /// Its rank is also among those that dlaunch stops.
        bool is_stopped = false;
        bool is_abort = false;
    };
    struct Group {
        std::string how;
        std::vector<int> ranks;
    };

    void consider(Cause cause);
    /// Puts the rank that held the others up in place of the first that failed for it.
    void shift_blame(const Holdup& holdup, Verdict& verdict) const;
    [[nodiscard]] std::vector<RankGroup> other_failures(const Cause& cause) const;

    std::optional<Verdict> stop_;
    std::optional<Cause> cause_;
    std::optional<int> first_finished_;
    std::map<std::string, Group> groups_;
    std::optional<Holdup> holdup_;
    bool has_timeout_ = false;
    /// Without their evidence.
    std::vector<RankFailed> victims_;
    int stopped_ = 0;
};

}  // namespace dlaunch
