#include "rendezvousd/diagnosis/holdup.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"
#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "rendezvousd/diagnosis/impasse_words.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {
namespace {

bool has_exited(const RankState& rank) { return rank.life == RankState::Life::exited; }

std::vector<RankState> still_running(std::vector<RankState> ranks) {
    std::erase_if(ranks, has_exited);
    return ranks;
}

void name_culprit(const RankState& rank, int launched_rank, Holdup& holdup) {
    holdup.culprit = {.rank = launched_rank,
                      .host = rank.host,
                      .node_rank = rank.node_rank,
                      .pid = rank.pid,
                      .evidence = {.gpus = truncated(rank.gpus, 1000)},
                      .held_others_up = true,
                      .stack = truncated(rank.stack, 7000)};
    holdup.culprit_has_ended = has_exited(rank);
}

Holdup blame_by_stack(const RankState& rank) {
    Holdup holdup{.summary = fmt::format("{} {}", identify(rank), whereabouts(rank))};
    name_culprit(rank, rank.rank, holdup);
    return holdup;
}

void add_stacks(const RankStatus& status, Holdup& holdup) {
    // The short form shares a screen with the finding.
    constexpr std::size_t most_groups = 2;
    constexpr std::size_t most_frames = 4;
    const std::vector<RankState> running = still_running(status.ranks);
    if (running.empty()) return;
    holdup.stacks = describe_stacks(running, most_groups, most_frames);
    holdup.whole_stacks = describe_whole_stacks(running, describe_all_evidence(status, many_evidence_lines));
    // A finding has its own.
    if (!holdup.finding) holdup.stacks += describe_all_evidence(status, few_evidence_lines);
}

/// One that is stopped or stuck in the kernel while others are not; or the first of a few whose stack differs from that
/// of more than half.
std::optional<RankState> find_odd_rank(const std::vector<RankState>& ranks) {
    const auto is_held = [](const RankState& rank) {
        return rank.life == RankState::Life::stopped || rank.life == RankState::Life::in_kernel;
    };
    if (const auto held = std::ranges::find_if(ranks, is_held);
        held != ranks.end() && !std::ranges::all_of(ranks, is_held))
        return *held;
    const std::vector<StackGroup> groups = group_stacks(ranks);
    if (groups.size() != 2 || groups.back().ranks.size() * 2 <= ranks.size()) return std::nullopt;
    return groups.front().example;
}

/// A rank that comes to a collective after the others have timed out fails in it at once, and would seem to have
/// arrived. This takes that arrival back.
RankStatus without_late_arrivals(RankStatus status) {
    Duration longest{};
    for (const RankTrace& trace : status.traces) longest = std::max(longest, trace.waiting ? trace.quiet_for : 0ms);
    for (RankTrace& trace : status.traces) {
        if (!trace.waiting || trace.quiet_for >= std::min<Duration>(longest / 3, 3s)) continue;
        trace.waiting = false;
        std::erase_if(trace.collectives, [](const Collective& collective) { return !collective.finished; });
        const auto rank = std::ranges::lower_bound(status.ranks, trace.rank, {}, &RankState::rank);
        if (rank != status.ranks.end()) rank->evidence.emplace_back("came to it only after the others had given up");
    }
    return status;
}

/// Gloo aborts a rank that is sent more than its tensor holds, so that it leaves no trace. If all other members wait in
/// one collective, this gives such ranks the trace that they must have had.
void infer_aborted_traces(const std::vector<int>& aborted, RankStatus& status) {
    if (aborted.empty()) return;
    std::vector<Participant> waiters = list_participants(status);
    std::erase_if(waiters, [](const Participant& each) { return each.awaited() == nullptr; });
    if (waiters.empty()) return;
    const auto [smallest, largest] =
        std::ranges::minmax_element(waiters, {}, [](const Participant& each) { return each.awaited()->elements; });
    Collective part = *smallest->awaited();
    const auto is_in_it = [&](const Participant& each) {
        const Collective& own = *each.awaited();
        return !own.is_message && own.group == part.group && own.number == part.number &&
               each.state.rank == each.launched_rank;
    };
    const auto group = std::ranges::find(smallest->trace->groups, part.group, &ProcessGroup::name);
    if (!std::ranges::all_of(waiters, is_in_it) || group == smallest->trace->groups.end() ||
        group->size != std::ssize(waiters) + std::ssize(aborted))
        return;
    // Where the others have two sizes, the smaller is the likeliest.
    if (part.elements == largest->awaited()->elements) {
        part.elements = -1;
        part.tensors = "a smaller tensor";
        part.place.clear();
    }
    RankTrace trace{.answered = true, .waiting = true, .groups = {*group}, .collectives = {std::move(part)}};
    for (const int rank : aborted) {
        trace.rank = trace.number = rank;
        status.traces.push_back(trace);
    }
}

}  // namespace

std::optional<Holdup> compare_collectives(const RankStatus& status, Duration patience) {
    const std::vector<Participant> participants = list_participants(status);
    const std::optional<Impasse> impasse = find_impasse(participants, patience);
    if (!impasse) return std::nullopt;
    WatchFinding finding = describe_impasse(*impasse, status);
    Holdup holdup{.summary = finding.headline};
    holdup.finding = std::move(finding);
    if (const Participants& odd = impasse->odd.ranks; !odd.empty() && !impasse->is_even)
        name_culprit(odd.front()->state, odd.front()->launched_rank, holdup);
    holdup.culprit_is_at_work = std::ranges::any_of(impasse->odd.ranks, [&](const Participant* each) {
        return each->has_answered() && !each->waits() && each->trace->quiet_for < patience / 2;
    });
    add_stacks(status, holdup);
    return holdup;
}

bool has_ended(const RankStatus& status, int rank) {
    const auto found = std::ranges::lower_bound(status.ranks, rank, {}, &RankState::rank);
    return found != status.ranks.end() && has_exited(*found);
}

void add_victims(const std::vector<RankFailed>& victims, RankStatus& status) {
    std::set<int> ended;
    for (const RankFailed& victim : victims) ended.insert(victim.rank);
    std::erase_if(status.traces, [&](const RankTrace& trace) { return ended.contains(trace.rank); });
    std::vector<int> aborted;
    for (const RankFailed& victim : victims) {
        const auto rank = std::ranges::lower_bound(status.ranks, victim.rank, {}, &RankState::rank);
        if (rank == status.ranks.end() || rank->rank != victim.rank) continue;
        rank->life = RankState::Life::exited;
        rank->pid = victim.pid;
        rank->exit_code = victim.exit_code;
        rank->signal = victim.signal;
        if (victim.last_trace) status.traces.emplace_back(*victim.last_trace).rank = victim.rank;
        if (!victim.last_trace && victim.sizes_differ) aborted.push_back(victim.rank);
    }
    infer_aborted_traces(aborted, status);
}

std::optional<Holdup> explain_timeout(const RankStatus& status) {
    if (auto holdup = compare_collectives(status, {})) {
        const bool all_arrived = holdup->finding && holdup->finding->kind == WatchFinding::Kind::network;
        return all_arrived ? compare_collectives(without_late_arrivals(status), {}) : holdup;
    }
    const std::vector<RankState> running = still_running(status.ranks);
    if (running.empty()) return std::nullopt;

    std::vector<RankState> suspects;
    for (const Participant& each : list_participants(status)) {
        if (has_exited(each.state) || each.waits()) continue;
        suspects.push_back(each.state);
        suspects.back().rank = each.launched_rank;
    }
    // If most ranks still run, and at one place, the one that timed out is as likely to be at fault.
    const bool are_few_and_alike = group_stacks(suspects).size() == 1 && suspects.size() * 2 <= status.ranks.size();
    const std::optional<RankState> odd = are_few_and_alike ? suspects.front() : find_odd_rank(suspects);
    Holdup holdup = odd ? blame_by_stack(*odd) : Holdup{};
    if (!odd || suspects.size() > 1) {
        holdup.summary = fmt::format("{} still running{}{}", subject(numbers_of(running), "was", "were"),
                                     odd ? "; " : "", holdup.summary);
    }
    add_stacks(status, holdup);
    return holdup;
}

std::optional<Holdup> explain_hang(const RankStatus& status) {
    if (auto holdup = compare_collectives(status, {})) return holdup;
    const std::optional<RankState> odd = find_odd_rank(still_running(status.ranks));
    return odd ? std::optional{blame_by_stack(*odd)} : std::nullopt;
}

}  // namespace dlaunch
