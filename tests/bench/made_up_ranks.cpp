#include "tests/bench/made_up_ranks.hpp"

#include "common/text.hpp"

namespace dlaunch {
namespace {

using Kind = WatchFinding::Kind;

constexpr std::int64_t collectives_per_step = 10;
/// The one that a stalled job waits in. The ranks have run for as long as it takes to get there.
constexpr std::int64_t awaited_number = 5000;

/// A step takes a second, and its collectives come close together.
Duration time_of(std::int64_t number) {
    return number / collectives_per_step * 1s + number % collectives_per_step * 10ms;
}

}  // namespace

MadeUpRanks::MadeUpRanks(int nodes, std::optional<Kind> trouble, TimePoint now)
    : nodes_{nodes}, trouble_{trouble}, began_{now - time_of(awaited_number)} {}

RankStatus MadeUpRanks::answer(int node, const Inquire& question, TimePoint now) const {
    RankStatus status{.id = question.id, .made_at = now.time_since_epoch().count()};
    if (!question.traces) return status;
    const TraceRequest& request = *question.traces;
    for (int rank = node * per_node; rank < (node + 1) * per_node; ++rank) {
        status.traces.push_back(trace_of(rank, request, now));
        if (request.detailed) status.ranks.push_back(state_of(rank));
    }
    return status;
}

std::vector<ProcessGroup> MadeUpRanks::groups_of(int rank) const {
    return {{fmt::format("dp{}", rank % per_node), "mesh_dp", nodes_},
            {fmt::format("tp{}", rank / per_node), "mesh_tp", per_node},
            {"0", "default_pg", nodes_ * per_node}};
}

RankState MadeUpRanks::state_of(int rank) const {
    RankState state{.rank = rank, .life = RankState::Life::running, .pid = 1000 + rank};
    state.place = has(Kind::missing, rank) ? "load_batch (train.py:17)" : "train_step (train.py:52)";
    state.stack = state.place;
    for (int depth = 0; depth < 30; ++depth) state.stack += fmt::format("\nrun_layer (trainer.py:{})", 100 + depth);
    return state;
}

RankTrace MadeUpRanks::trace_of(int rank, const TraceRequest& request, TimePoint now) const {
    const bool is_stalled = trouble_ && trouble_ != Kind::slow;
    RankTrace trace{.rank = rank,
                    .number = rank,
                    .pid = 1000 + rank,
                    .answered = true,
                    .quiet_for = is_stalled ? stall_warning : 0ms,
                    .waiting = is_stalled && !has(Kind::missing, rank)};
    const std::vector<ProcessGroup> groups = groups_of(rank);
    if (request.detailed) {
        trace.groups = groups;
        trace.collectives = collectives_of(rank, groups);
    }
    if (request.arrivals > 0) {
        for (const ProcessGroup& group : {groups[0], groups[1]})
            trace.arrivals.push_back(arrivals_of(rank, group, request.arrivals / 2, now));
    }
    return trace;
}

/// The last eight of each group, as the hook lists them. All ranks meet in the last group.
std::vector<Collective> MadeUpRanks::collectives_of(int rank, const std::vector<ProcessGroup>& groups) const {
    const auto make = [](const ProcessGroup& group, std::int64_t number) {
        return Collective{group.name, "nccl", number, "all_reduce", "Float[1024, 4096]", 1 << 22, true};
    };
    std::vector<Collective> collectives;
    if (!has(Kind::missing, rank)) {
        Collective& awaited = collectives.emplace_back(make(groups.back(), awaited_number));
        awaited.finished = false;
        awaited.place = "train_step (train.py:52)";
        if (has(Kind::astray, rank)) awaited.operation = "broadcast";
    }
    for (std::int64_t back = 1; back <= 8; ++back) {
        for (const ProcessGroup& group : groups) collectives.push_back(make(group, awaited_number - back));
    }
    return collectives;
}

Arrivals MadeUpRanks::arrivals_of(int rank, const ProcessGroup& group, int count, TimePoint now) const {
    const Duration age = std::chrono::floor<Duration>(now - began_);
    const std::int64_t last = age / 1s * collectives_per_step - 1;
    const std::int64_t first = last - count + 1;
    const Duration delay = (has(Kind::slow, rank) ? 400ms : 0ms) + rank % 7 * 1ms;
    Arrivals arrivals{group.name, "nccl", group.size, first, age - time_of(first) - delay};
    for (std::int64_t number = first + 1; number <= last; ++number) {
        arrivals.gaps.push_back(time_of(number) - time_of(number - 1));
        if ((number + 1) % collectives_per_step == 0) arrivals.step_ends.push_back(static_cast<int>(number - first));
    }
    return arrivals;
}

}  // namespace dlaunch
