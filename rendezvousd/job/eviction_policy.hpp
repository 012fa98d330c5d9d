#pragma once

#include <string>

#include "rendezvousd/diagnosis/node_failures.hpp"
#include "rendezvousd/job/attempt.hpp"

namespace dlaunch {

/// Decides which members are evicted, and which are taken back. An evicted member stays with the job as a spare that
/// no round takes, so its agent needs to know nothing of it, and may be the one that embeds the daemon.
///
/// The calls that return text say there what they have changed. It is empty if they have changed nothing.
class EvictionPolicy {
public:
    explicit EvictionPolicy(NodeFailuresRecord record = {}) : failures_{std::move(record)} {}

    /// Evicts the nodes that have found a GPU to have failed for good, or else the one whose rank has died of that.
    [[nodiscard]] std::string judge_gpu(const Attempt& ended, Membership& members, TimePoint now);
    /// Counts any other failure that the job goes on after.
    [[nodiscard]] std::string judge_failure(const Attempt& ended, Membership& members, TimePoint now);
    /// Counts the going of a member, which has cost the job an attempt.
    void count_departure(MemberId id, const std::string& why, const Membership& members);
    /// Keeps a newcomer out if its node is evicted, or has left too often.
    [[nodiscard]] std::string judge_newcomer(MemberId id, Membership& members);
    /// Takes nodes back that were evicted for their count, if the job could not go on otherwise.
    [[nodiscard]] std::string fill_shortage(Membership& members);
    /// Evicts for good the node that has this host or this node rank.
    [[nodiscard]] InterventionReply evict_by_hand(const std::string& name, const std::string& reason,
                                                  Membership& members);

    [[nodiscard]] const NodeFailures& failures() const { return failures_; }

private:
    /// Does nothing if the job cannot do without it.
    [[nodiscard]] std::string evict(MemberId id, Eviction::Cause cause, const std::string& reason, Membership& members);
    [[nodiscard]] std::string evict_for_gpu_faults(const Attempt& ended, Membership& members);
    [[nodiscard]] std::string evict_at_limit(MemberId id, int failures, Membership& members);

    NodeFailures failures_;
};

}  // namespace dlaunch
