#include "rendezvousd/diagnosis/participants.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace dlaunch {

const Collective* Participant::awaited() const {
    if (!waits()) return nullptr;
    const auto found = std::ranges::find(trace->collectives, false, &Collective::finished);
    return found == trace->collectives.end() ? nullptr : &*found;
}

std::vector<Participant> list_participants(const RankStatus& status) {
    std::multimap<int, const RankTrace*> by_rank;
    for (const RankTrace& trace : status.traces) by_rank.emplace(trace.rank, &trace);
    std::vector<Participant> participants;
    for (const RankState& rank : status.ranks) {
        auto [entry, end] = by_rank.equal_range(rank.rank);
        if (entry == end) participants.push_back({rank, rank.rank});
        // Only one process gets all that is known of the rank, so that many traces cost no more than they brought.
        const RankState bare{.life = rank.life,
                             .host = rank.host,
                             .node_rank = rank.node_rank,
                             .exit_code = rank.exit_code,
                             .signal = rank.signal};
        bool is_taken = false;
        for (const bool is_only = entry != end && std::next(entry) == end; entry != end; ++entry) {
            const RankTrace& trace = *entry->second;
            const bool stands_for_rank = (is_only || trace.stack.empty()) && !std::exchange(is_taken, true);
            RankState& state =
                participants.emplace_back(Participant{stands_for_rank ? rank : bare, rank.rank, &trace}).state;
            state.rank = trace.number;
            if (trace.pid > 0) state.pid = trace.pid;
            if (trace.stack.empty()) continue;
            state.stack = trace.stack;
            state.place = trace.place;
        }
    }
    std::ranges::sort(participants, {},
                      [](const Participant& each) { return std::pair{each.state.rank, each.launched_rank}; });
    return participants;
}

std::vector<int> numbers_of(const Participants& participants) {
    std::vector<int> numbers(participants.size());
    std::ranges::transform(participants, numbers.begin(), [](const Participant* each) { return each->state.rank; });
    std::ranges::sort(numbers);
    numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
    return numbers;
}

}  // namespace dlaunch
