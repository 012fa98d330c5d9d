#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>

#include "common/text.hpp"

namespace dlaunch {

/// Some of the values of an enum that has at most 32.
template <class State>
class StateSet {
public:
    constexpr StateSet(std::initializer_list<State> states) {
        for (const State state : states) bits_ |= bit(state);
    }

    [[nodiscard]] constexpr bool contains(State state) const { return (bits_ & bit(state)) != 0; }

private:
    static constexpr unsigned bit(State state) { return 1U << static_cast<unsigned>(state); }

    unsigned bits_ = 0;
};

/// Stands in a transition in place of the next state, for an event that is expected but has no effect.
inline constexpr std::nullopt_t event_ignored = std::nullopt;

template <class State, class Event>
struct Transition {
    StateSet<State> from;
    Event event;
    std::optional<State> to;
};

/// All that a state machine may do. The names are in the order of the enums, whose first state is the initial one.
template <class State, class Event>
struct StateTable {
    std::span<const std::string_view> state_names;
    std::span<const std::string_view> event_names;
    std::span<const Transition<State, Event>> transitions;
};

/// A state that changes only as its table says.
template <class State, class Event>
class StateMachine {
public:
    explicit StateMachine(const StateTable<State, Event>& table) : table_{&table} {}

    /// Returns false if the table ignores the event in this state. Throws a logic_error if it lacks the pair.
    bool take(Event event) {
        const auto row = std::ranges::find_if(table_->transitions, [&](const Transition<State, Event>& transition) {
            return transition.event == event && transition.from.contains(state_);
        });
        if (row == table_->transitions.end()) {
            throw std::logic_error{fmt::format("internal error: the event {} came in the state {}; please report it",
                                               table_->event_names[static_cast<std::size_t>(event)],
                                               table_->state_names[static_cast<std::size_t>(state_)])};
        }
        state_ = row->to.value_or(state_);
        return row->to.has_value();
    }

    [[nodiscard]] State current() const { return state_; }
    [[nodiscard]] bool is(State state) const { return state_ == state; }
    [[nodiscard]] bool is_in(StateSet<State> states) const { return states.contains(state_); }

private:
    const StateTable<State, Event>* table_;
    State state_{};
};

}  // namespace dlaunch
