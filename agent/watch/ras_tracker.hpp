#pragma once

#include <map>
#include <vector>

#include "agent/watch/ras_report.hpp"
#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

/// Follows one report of NCCL's RAS after another, and turns them into traces.
///
/// RAS counts what has been launched. A process that has launched more than another member waits for that one. Equal
/// counts that stand still are either a pause on all ranks or a collective that cannot finish, so their traces have
/// the last collective unfinished but do not wait: only the daemon, with the nodes' evidence, can say that they do.
class RasTracker {
public:
    void note(const RasReport& report, TimePoint now);

    /// For how long no count had moved at the last report. Zero until two have been noted.
    [[nodiscard]] Duration quiet_for() const { return quiet_for_; }

    /// One trace for the whole job. Where counts are equal, it waits only until `traces` has been asked for.
    [[nodiscard]] RankTrace summary(Duration patience) const;
    /// One for each process, by its address and pid. None unless the counts have stood still for `patience`.
    [[nodiscard]] std::vector<RankTrace> traces(Duration patience);

private:
    struct Communicator {
        /// In processes, if all are named.
        int size = 0;
        /// For a process with several GPUs, the one that is furthest behind.
        std::map<RasProcess, RasMember> members;

        /// What every member that answered has launched.
        [[nodiscard]] RasCounts common_counts() const;
        [[nodiscard]] bool is_uneven() const;
    };

    [[nodiscard]] bool has_moved_since(const std::map<std::string, Communicator>& before) const;
    void add_traces(const std::string& hash, std::map<RasProcess, RankTrace>& traces) const;

    /// By hash.
    std::map<std::string, Communicator> communicators_;
    std::optional<TimePoint> noted_;
    Duration quiet_for_{};
    /// Until it has, a short `quiet_for` may only mean that the tracker is new.
    bool has_seen_progress_ = false;
    bool is_examined_ = false;
};

}  // namespace dlaunch
