#include "common/protocol/rank_status.hpp"

#include <algorithm>
#include <array>
#include <iterator>

namespace dlaunch {

std::vector<RankStatus> split_status(RankStatus status) {
    constexpr std::size_t part_bytes = 24U << 10U;
    constexpr std::size_t fixed_bytes = 64;
    std::vector<RankStatus> parts;
    std::size_t used = part_bytes;
    const auto part_for = [&](std::size_t bytes) -> RankStatus& {
        used += bytes + fixed_bytes;
        if (used > part_bytes) {
            parts.push_back({.id = status.id, .last = false});
            used = bytes;
        }
        return parts.back();
    };

    const RankState* previous = nullptr;
    for (const RankState& rank : status.ranks) {
        RankState sent = rank;
        sent.same_stack =
            previous != nullptr && previous->stack == rank.stack && previous->stack_advice == rank.stack_advice;
        if (sent.same_stack) sent.stack = sent.stack_advice = {};
        previous = &rank;
        const std::size_t bytes = memory_of(sent);
        part_for(bytes).ranks.push_back(std::move(sent));
    }
    for (const StoreWait& wait : status.waits) part_for(wait.key.size() + fixed_bytes).waits.push_back(wait);
    for (const RankTrace& trace : status.traces) part_for(memory_of(trace)).traces.push_back(trace);
    for (const NodeEvidence& seen : status.node_evidence)
        part_for(seen.host.size() + seen.text.size()).node_evidence.push_back(seen);
    for (const WatchFinding& finding : status.findings) {
        part_for(finding.headline.size() + finding.details.size() + sizeof(int) * finding.ranks.size())
            .findings.push_back(finding);
    }
    for (const std::string& spare : status.spares) part_for(spare.size()).spares.push_back(spare);
    if (status.history) part_for(most_history_bytes).history = std::move(status.history);
    for (const std::string& host : status.evicted) part_for(host.size()).evicted.push_back(host);

    RankStatus& last = part_for(status.state.size());
    last.departed_clients = status.departed_clients;
    last.state = std::move(status.state);
    last.made_at = status.made_at;
    last.last = true;
    return parts;
}

void merge_status(RankStatus part, RankStatus& whole) {
    for (RankState& rank : part.ranks) {
        if (rank.same_stack && !whole.ranks.empty()) {
            rank.stack = whole.ranks.back().stack;
            rank.stack_advice = whole.ranks.back().stack_advice;
        }
        whole.ranks.push_back(std::move(rank));
    }
    whole.waits.insert(whole.waits.end(), part.waits.begin(), part.waits.end());
    whole.spares.insert(whole.spares.end(), part.spares.begin(), part.spares.end());
    std::ranges::move(part.evicted, std::back_inserter(whole.evicted));
    std::ranges::move(part.traces, std::back_inserter(whole.traces));
    std::ranges::move(part.node_evidence, std::back_inserter(whole.node_evidence));
    std::ranges::move(part.findings, std::back_inserter(whole.findings));
    if (part.history) whole.history = std::move(part.history);
    whole.made_at = part.made_at;
    if (part.intervention) whole.intervention = std::move(part.intervention);
    whole.departed_clients += part.departed_clients;
    if (!part.state.empty()) whole.state = std::move(part.state);
}

std::string_view name_of(RankState::Life life) {
    constexpr std::array<std::string_view, 6> names{"starting",        "running", "stopped",
                                                    "uninterruptible", "exited",  "unknown"};
    return names[std::min(static_cast<std::size_t>(life), names.size() - 1)];
}

std::string_view name_of(WatchFinding::Kind kind) {
    constexpr std::array<std::string_view, 5> names{"missing", "astray", "network", "slow", "unknown"};
    return names[std::min(static_cast<std::size_t>(kind), names.size() - 1)];
}

}  // namespace dlaunch
