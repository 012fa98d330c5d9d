// The states of an agent's Lifecycle, and the one table of its transitions.

#pragma once

#include <array>

#include "agent/state_machine.hpp"

namespace dlaunch::lifecycle {

enum class State {
    /// For the daemon to begin an attempt.
    waiting,
    spare,
    /// The store is being opened, or the network probed.
    starting,
    running,
    /// The ranks have been told to stop.
    stopping,
    /// The job has gone on without this node. Its ranks are being killed, and then it may join again.
    dismissed,
    /// The round has no ranks here, since they have ended by themselves or never began.
    finished,
    /// The ranks have ended after being told to stop.
    stopped,
    exited,
};
inline constexpr auto state_names = std::to_array<std::string_view>(
    {"waiting", "spare", "starting", "running", "stopping", "dismissed", "finished", "stopped", "exited"});

enum class Event {
    /// An OpenStore, a Probe or a FreePort.
    step_ordered,
    round_began,
    round_missed,
    standby_ordered,
    made_spare,
    stop_ordered,
    ranks_ended,
    /// The daemon has dismissed this node, or its lease has run out.
    membership_lost,
    verdict_reached,
};
inline constexpr auto event_names =
    std::to_array<std::string_view>({"step_ordered", "round_began", "round_missed", "standby_ordered", "made_spare",
                                     "stop_ordered", "ranks_ended", "membership_lost", "verdict_reached"});

inline constexpr StateSet without_ranks{State::waiting, State::spare, State::starting, State::finished, State::stopped};
inline constexpr StateSet with_ranks{State::running, State::stopping, State::dismissed};
inline constexpr StateSet told_to_stop{State::stopping, State::dismissed, State::stopped, State::exited};

/// A dismissed or exited agent reads nothing from the daemon, so the daemon's orders have no rows for those states.
// clang-format off
inline constexpr auto transitions = std::to_array<Transition<State, Event>>({
    {without_ranks,                     Event::step_ordered,    State::starting},
    {{State::running, State::stopping}, Event::step_ordered,    event_ignored},
    {without_ranks,                     Event::round_began,     State::running},
    {{State::running, State::stopping}, Event::round_began,     event_ignored},
    {without_ranks,                     Event::round_missed,    State::finished},
    {{State::running, State::stopping}, Event::round_missed,    event_ignored},
    {without_ranks,                     Event::standby_ordered, State::waiting},
    {{State::running, State::stopping}, Event::standby_ordered, event_ignored},
    {without_ranks,                     Event::made_spare,      State::spare},
    {{State::running, State::stopping}, Event::made_spare,      event_ignored},

    {{State::running, State::stopping}, Event::stop_ordered,    State::stopping},
    {{State::dismissed},                Event::stop_ordered,    State::dismissed},
    {without_ranks,                     Event::stop_ordered,    event_ignored},
    {{State::exited},                   Event::stop_ordered,    event_ignored},

    {{State::running},                  Event::ranks_ended,     State::finished},
    {{State::stopping},                 Event::ranks_ended,     State::stopped},
    {{State::dismissed},                Event::ranks_ended,     State::waiting},
    {without_ranks,                     Event::ranks_ended,     event_ignored},
    {{State::exited},                   Event::ranks_ended,     event_ignored},

    {{State::stopping},                 Event::membership_lost, State::dismissed},
    {without_ranks,                     Event::membership_lost, State::waiting},

    // The verdict waits for the ranks to end.
    {without_ranks,                     Event::verdict_reached, State::exited},
    {with_ranks,                        Event::verdict_reached, event_ignored},
    {{State::exited},                   Event::verdict_reached, event_ignored},
});
// clang-format on

inline constexpr StateTable<State, Event> table{state_names, event_names, transitions};

}  // namespace dlaunch::lifecycle
