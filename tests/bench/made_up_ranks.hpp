#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// What the agents of a large job would answer the daemon. A rank shares one group with its node, and one with a rank
/// of each other node.
class MadeUpRanks {
public:
    static constexpr int per_node = 8;
    static constexpr Duration stall_warning = 1min;

    /// Without `trouble`, all ranks keep the same pace.
    MadeUpRanks(int nodes, std::optional<WatchFinding::Kind> trouble, TimePoint now);

    /// The one that has the trouble.
    [[nodiscard]] int odd_rank() const { return nodes_ * per_node * 3 / 4 + 1; }
    [[nodiscard]] RankStatus answer(int node, const Inquire& question, TimePoint now) const;

private:
    [[nodiscard]] bool has(WatchFinding::Kind trouble, int rank) const {
        return trouble_ == trouble && rank == odd_rank();
    }
    [[nodiscard]] std::vector<ProcessGroup> groups_of(int rank) const;
    [[nodiscard]] RankState state_of(int rank) const;
    [[nodiscard]] RankTrace trace_of(int rank, const TraceRequest& request, TimePoint now) const;
    [[nodiscard]] std::vector<Collective> collectives_of(int rank, const std::vector<ProcessGroup>& groups) const;
    [[nodiscard]] Arrivals arrivals_of(int rank, const ProcessGroup& group, int count, TimePoint now) const;

    int nodes_;
    std::optional<WatchFinding::Kind> trouble_;
    TimePoint began_;
};

}  // namespace dlaunch
