#pragma once

#include <variant>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// A class that takes events and time and returns actions, with a clock for it and a record of all that it has done.
template <class Decider>
struct ActionHistory {
    static constexpr TimePoint start = TimePoint{} + 1h;

    explicit ActionHistory(Decider its_decider) : decider{std::move(its_decider)} {}

    /// Meets each of the decider's deadlines on the way.
    void let_pass(Duration time) {
        const TimePoint end = now + time;
        while (decider.next_deadline() <= end) decider.advance_to(now = decider.next_deadline());
        now = end;
    }

    template <class Kind>
    std::vector<Kind> did() {
        for (auto& action : decider.take_actions()) history.push_back(std::move(action));
        std::vector<Kind> actions;
        for (const auto& action : history) {
            if (const auto* found = std::get_if<Kind>(&action)) actions.push_back(*found);
        }
        return actions;
    }

    Decider decider;
    TimePoint now = start;
    decltype(decider.take_actions()) history;
};

/// The messages of one kind among those that these actions send.
template <class Message, class Send>
std::vector<Message> messages_in(const std::vector<Send>& sends) {
    std::vector<Message> messages;
    for (const Send& send : sends) {
        if (const auto* found = std::get_if<Message>(&send.message)) messages.push_back(*found);
    }
    return messages;
}

}  // namespace dlaunch
