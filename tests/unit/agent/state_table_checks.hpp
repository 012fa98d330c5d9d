#pragma once

#include <set>

#include "agent/state_machine.hpp"
#include "tests/unit/catch.hpp"

namespace dlaunch {

/// Checks that no pair of a state and an event has two rows, that every event changes some state or is acted on in it,
/// that every state can be reached from the first, and that the last can be reached from every state.
template <class State, class Event>
void check_state_table(const StateTable<State, Event>& table) {
    const std::size_t states = table.state_names.size();
    std::vector<std::set<std::size_t>> successors(states);
    std::set<std::pair<std::size_t, std::size_t>> pairs;
    std::set<std::size_t> effective_events;
    for (const Transition<State, Event>& row : table.transitions) {
        const auto event = static_cast<std::size_t>(row.event);
        REQUIRE(event < table.event_names.size());
        for (std::size_t state = 0; state < states; ++state) {
            if (!row.from.contains(static_cast<State>(state))) continue;
            CAPTURE(table.state_names[state], table.event_names[event]);
            CHECK(pairs.emplace(state, event).second);
            if (!row.to) continue;
            REQUIRE(static_cast<std::size_t>(*row.to) < states);
            successors[state].insert(static_cast<std::size_t>(*row.to));
            effective_events.insert(event);
        }
    }
    CHECK(effective_events.size() == table.event_names.size());

    const auto reachable_from = [&](std::size_t start) {
        std::set<std::size_t> reached{start};
        for (std::size_t round = 0; round < states; ++round) {
            for (const std::size_t state : std::set{reached})
                reached.insert(successors[state].begin(), successors[state].end());
        }
        return reached;
    };
    CHECK(reachable_from(0).size() == states);
    for (std::size_t state = 0; state < states; ++state) {
        CAPTURE(table.state_names[state]);
        CHECK(reachable_from(state).contains(states - 1));
    }
}

}  // namespace dlaunch
