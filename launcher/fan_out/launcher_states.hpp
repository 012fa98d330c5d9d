// The states of a LauncherLifecycle, and the one table of its transitions.

#pragma once

#include <array>

#include "agent/state_machine.hpp"

namespace dlaunch::launcher_lifecycle {

enum class State {
    /// Agents are being started, or the job runs.
    supervising,
    /// The agents have been asked to stop, and no verdict has come yet.
    stopping,
    /// The launcher has ended a job that was still waiting for agents. It knows why better than the daemon does.
    cancelling,
    /// The agents have been told a verdict, which the daemon's replaces if it comes.
    ending,
    /// The verdict is printed, and the starters have a moment to end by themselves.
    announced,
    /// The starters have been sent TERM.
    terminating,
    done,
};
inline constexpr auto state_names = std::to_array<std::string_view>(
    {"supervising", "stopping", "cancelling", "ending", "announced", "terminating", "done"});

enum class Event { stop_requested, launch_failed, job_ended, links_ended, starters_overdue, starters_ended };
inline constexpr auto event_names = std::to_array<std::string_view>(
    {"stop_requested", "launch_failed", "job_ended", "links_ended", "starters_overdue", "starters_ended"});

inline constexpr StateSet undecided{State::supervising, State::stopping};
inline constexpr StateSet awaiting_links{State::cancelling, State::ending};
inline constexpr StateSet past_verdict{State::announced, State::terminating, State::done};

// clang-format off
inline constexpr auto transitions = std::to_array<Transition<State, Event>>({
    {undecided,                              Event::stop_requested,   State::stopping},
    {awaiting_links,                         Event::stop_requested,   event_ignored},
    {past_verdict,                           Event::stop_requested,   event_ignored},

    {undecided,                              Event::launch_failed,    State::cancelling},
    {awaiting_links,                         Event::launch_failed,    event_ignored},
    {past_verdict,                           Event::launch_failed,    event_ignored},

    {undecided,                              Event::job_ended,        State::ending},
    {awaiting_links,                         Event::job_ended,        event_ignored},
    {past_verdict,                           Event::job_ended,        event_ignored},

    {awaiting_links,                         Event::links_ended,      State::announced},
    {past_verdict,                           Event::links_ended,      event_ignored},

    {{State::announced},                     Event::starters_overdue, State::terminating},
    {{State::terminating},                   Event::starters_overdue, State::done},

    {{State::announced, State::terminating}, Event::starters_ended,   State::done},
    {{State::done},                          Event::starters_ended,   event_ignored},
});
// clang-format on

inline constexpr StateTable<State, Event> table{state_names, event_names, transitions};

}  // namespace dlaunch::launcher_lifecycle
