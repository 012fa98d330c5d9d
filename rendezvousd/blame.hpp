#pragma once

#include <optional>

#include "rendezvousd/member.hpp"

namespace dlaunch {

/// Names the cause of one attempt's failure: the first to be reported that is not the echo of another.
/// Agents do not report the deaths that dlaunch brought about.
class Blame {
public:
    void rank_failed(const Member& member, int node_rank, const RankFailed& failure);

    /// A node was lost or cannot go on, so no further attempt is possible either.
    void node_failed(const Verdict& verdict);

    void told_to_stop(const StopRequest& request);

    /// Ranks that merely lost a peer do not count.
    [[nodiscard]] bool knows_cause() const { return cause_ || stop_; }
    [[nodiscard]] bool may_restart() const { return (cause_ || first_echo_) && !stop_ && !node_failed_; }

    [[nodiscard]] Verdict verdict() const;

private:
    std::optional<Verdict> stop_;
    std::optional<Verdict> cause_;
    std::optional<Verdict> first_echo_;
    bool node_failed_ = false;
};

}  // namespace dlaunch
