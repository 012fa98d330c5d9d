#include "rendezvousd/diagnosis/ras_traces.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace dlaunch {
namespace {

using RanksByPid = std::multimap<int, const RankState*>;

RanksByPid index_processes(const std::vector<RankState>& ranks) {
    RanksByPid by_pid;
    for (const RankState& rank : ranks) {
        if (rank.processes.empty() && rank.pid > 0) by_pid.emplace(rank.pid, &rank);
        for (const int pid : rank.processes) by_pid.emplace(pid, &rank);
    }
    return by_pid;
}

/// Null unless it can be only one. A node may use an address that it has not reported, such as its loopback.
const RankState* find_owner(const RankTrace& trace, const RanksByPid& by_pid, const HostsByAddress& hosts) {
    const auto at_address = hosts.find(trace.address);
    const RankState* owner = nullptr;
    for (auto [entry, end] = by_pid.equal_range(trace.pid); entry != end; ++entry) {
        if (at_address != hosts.end() && !at_address->second.contains(entry->second->host)) continue;
        if (owner != nullptr) return nullptr;
        owner = entry->second;
    }
    return owner;
}

RankTrace trace_for(const RankState& rank, RankTrace trace) {
    trace.rank = trace.number = rank.rank;
    return trace;
}

/// Nothing if the traces do not fit the ranks.
std::vector<RankTrace> assign_ranks(const HostsByAddress& hosts, const RankStatus& status) {
    const RanksByPid by_pid = index_processes(status.ranks);
    std::vector<RankTrace> placed;
    std::set<int> named;
    const RankTrace* unnamed = nullptr;
    for (const RankTrace& trace : status.traces) {
        if (trace.address == unnamed_processes) {
            unnamed = &trace;
        } else if (const RankState* owner = find_owner(trace, by_pid, hosts)) {
            placed.push_back(trace_for(*owner, trace));
            named.insert(owner->rank);
        } else if (trace.answered) {
            return {};
        }
    }
    if (unnamed == nullptr) return placed;
    // Only of a communicator that has every rank is it known who the others are.
    const auto has_all = [&](const ProcessGroup& group) { return group.size == std::ssize(status.ranks); };
    if (!std::ranges::all_of(unnamed->groups, has_all)) return {};
    for (const RankState& rank : status.ranks) {
        if (!named.contains(rank.rank) && rank.life != RankState::Life::exited)
            placed.push_back(trace_for(rank, *unnamed));
    }
    return placed;
}

RankState& rank_of(const RankTrace& trace, RankStatus& status) {
    return *std::ranges::lower_bound(status.ranks, trace.rank, {}, &RankState::rank);
}

/// Whether a member that is silent cannot run. RAS takes one that was once silent for a minute to be dead for ever.
bool is_held(const RankState& rank) {
    return rank.life == RankState::Life::stopped || rank.life == RankState::Life::in_kernel;
}

void decide_on_equal_counts(RankStatus& status) {
    const auto answered = std::ranges::find(status.traces, true, &RankTrace::answered);
    if (answered == status.traces.end()) return;
    const RankTrace& example = *answered;
    const bool has_held_member = std::ranges::any_of(
        status.traces, [&](const RankTrace& trace) { return !trace.answered && is_held(rank_of(trace, status)); });
    const bool has_fault =
        std::ranges::any_of(status.traces, [](const RankTrace& trace) { return !trace.error.empty(); }) ||
        std::ranges::any_of(status.node_evidence,
                            [](const NodeEvidence& seen) { return seen.kind < NodeEvidence::Kind::hint; });
    if (!has_held_member && !has_fault) return;
    for (RankTrace& trace : status.traces) {
        const RankState& rank = rank_of(trace, status);
        // One that runs is only cut off from the agent that asked.
        if (!trace.answered && rank.life == RankState::Life::running) {
            const int pid = trace.pid;
            trace = trace_for(rank, example);
            trace.pid = pid;
        }
        trace.waiting = trace.answered;
    }
}

}  // namespace

void place_ras_traces(const HostsByAddress& hosts, RankStatus& status) {
    const auto is_from_ras = [](const RankTrace& trace) { return !trace.address.empty() || trace.number == whole_job; };
    if (!std::ranges::all_of(status.traces, is_from_ras)) {
        std::erase_if(status.traces, is_from_ras);  // The hooks know better.
        return;
    }
    if (status.traces.empty() || status.traces.front().number == whole_job) return;
    status.traces = assign_ranks(hosts, status);
    for (const RankTrace& trace : status.traces) {
        RankState& rank = rank_of(trace, status);
        if (!trace.error.empty()) rank.evidence.push_back(fmt::format("has been told by NCCL of {}", trace.error));
        if (!trace.answered && rank.life == RankState::Life::running)
            rank.evidence.emplace_back("runs, but does not answer NCCL's RAS");
    }
    if (std::ranges::none_of(status.traces, &RankTrace::waiting)) decide_on_equal_counts(status);
}

}  // namespace dlaunch
