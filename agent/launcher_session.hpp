#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "agent/launch_messages.hpp"
#include "agent/link_heartbeat.hpp"
#include "agent/rendezvous/dial_failure.hpp"
#include "agent/state_machine.hpp"

namespace dlaunch {

namespace launcher_session {

enum class State {
    dialling,
    awaiting_launch,
    /// The node is being made ready for the job.
    preparing,
    running,
    /// The launcher is lost, and the ranks are being stopped.
    orphaned,
    /// The verdict is sent. The launcher hangs up when it has read it, and so all the output before it.
    reported,
    exited,
};
inline constexpr auto state_names = std::to_array<std::string_view>(
    {"dialling", "awaiting_launch", "preparing", "running", "orphaned", "reported", "exited"});

enum class Event { connected, launch_received, prepared, link_lost, finished };
inline constexpr auto event_names =
    std::to_array<std::string_view>({"connected", "launch_received", "prepared", "link_lost", "finished"});

// clang-format off
inline constexpr auto transitions = std::to_array<Transition<State, Event>>({
    {{State::dialling},                                           Event::connected,       State::awaiting_launch},
    {{State::exited},                                             Event::connected,       event_ignored},
    {{State::awaiting_launch},                                    Event::launch_received, State::preparing},
    {{State::preparing, State::running, State::reported},         Event::launch_received, event_ignored},
    {{State::preparing},                                          Event::prepared,        State::running},
    {{State::reported, State::exited},                            Event::prepared,        event_ignored},
    {{State::running},                                            Event::link_lost,       State::orphaned},
    {{State::awaiting_launch, State::preparing, State::reported}, Event::link_lost,       State::exited},
    {{State::awaiting_launch, State::preparing, State::running},  Event::finished,        State::reported},
    {{State::dialling, State::orphaned},                          Event::finished,        State::exited},
    {{State::reported, State::exited},                            Event::finished,        event_ignored},
});
// clang-format on

inline constexpr StateTable<State, Event> table{state_names, event_names, transitions};

struct Send {
    LaunchMessage message;
};
struct HangUp {};
/// Make the node ready for the job, and then call `prepared` or `finished`.
struct Prepare {
    Launch launch;
};
/// End the running agent's part with this verdict, giving its ranks at most `grace`.
struct Abort {
    Verdict verdict;
    Duration grace{};
};
/// The launcher is suspended. Suspend this node, until there is something to read on the link.
struct Suspend {
    /// How long the launcher's host may fail to answer meanwhile.
    Duration host_timeout{};
};
struct Exit {
    /// The job may take this node back: for how long to call the launcher again, in a new session.
    std::optional<Duration> redial_for;
    /// What the launcher could not be told.
    std::string failure;
};

/// What is meant for the running agent appears as itself.
using Action = std::variant<Send, HangUp, Prepare, Abort, Suspend, Exit, StopRequest, SignalRanks, Input, Query,
                            AttachRequest, CallFrame>;

}  // namespace launcher_session

/// A launched agent's decisions about its launcher, from the first call to the end of the link.
/// Events and time go in and actions come out; it has no sockets, no processes and no clock.
class LauncherSession {
public:
    struct Settings {
        /// The node's number, or the scheduler's name for it.
        std::string node;
        std::string host;
        std::string launcher_host;
        /// For an agent that returns after being cut off: until when it keeps calling.
        std::optional<TimePoint> call_until;
    };

    explicit LauncherSession(Settings settings) : settings_{std::move(settings)} {}

    void connected(TimePoint now);
    /// Returns when to call again, if at all.
    [[nodiscard]] std::optional<TimePoint> dial_failed(const std::string& why, DialFailure failure, TimePoint now);
    /// Takes nothing for a message that could not be decoded.
    void received(std::optional<LaunchMessage> message, TimePoint now);
    /// A message has come that this release may skip.
    void skipped_message() { heartbeat_.heard(); }
    void disconnected(const std::string& why);

    /// Returns whether the agent is still to be started.
    [[nodiscard]] bool prepared() { return state_.take(Event::prepared); }
    void stop_requested(const StopRequest& request);
    /// This node's part is over.
    void finished(const Verdict& verdict);

    /// Takes a suspension of this process out of its waits.
    void postpone(Duration pause);
    void advance_to(TimePoint now);
    [[nodiscard]] TimePoint next_deadline() const { return std::min(deadline_, suspend_at_); }
    [[nodiscard]] std::vector<launcher_session::Action> take_actions();

private:
    using State = launcher_session::State;
    using Event = launcher_session::Event;

    void begin(Launch launch, TimePoint now);
    void signal_ranks(const SignalRanks& order, TimePoint now);
    void abort(const Verdict& verdict, Duration grace);
    void send(LaunchMessage message) { actions_.emplace_back(launcher_session::Send{std::move(message)}); }
    [[nodiscard]] bool agent_runs() const { return state_.is_in({State::running, State::orphaned}); }

    Settings settings_;
    StateMachine<State, Event> state_{launcher_session::table};
    LinkHeartbeat heartbeat_;
    /// Known from the Launch on, which is when heartbeats begin.
    std::optional<Duration> heartbeat_timeout_;
    Duration shutdown_timeout_{};
    /// Set for as long as this node would return to its job.
    std::optional<Duration> redial_for_;
    /// The end of the wait for the Launch, and after that the next heartbeat.
    TimePoint deadline_ = never;
    /// When to follow a launcher that has been suspended.
    TimePoint suspend_at_ = never;
    std::vector<launcher_session::Action> actions_;
};

}  // namespace dlaunch
