#pragma once

#include <functional>
#include <optional>

#include "agent/io/input.hpp"
#include "common/net/dial.hpp"
#include "common/os/event_loop.hpp"
#include "common/protocol/progress.hpp"

namespace dlaunch {

/// How an agent was started, beyond what its spec says.
struct AgentContext {
    std::optional<Key> key;
    /// The only way to the daemon, if that is in a launcher which this node cannot connect to.
    OpenTunnel tunnel;
    std::optional<unsigned> umask;
    /// The launcher calls the roll, and shares the job's news among its agents.
    bool under_launcher = false;

    /// Asks for a piece of input. Without it, the rank reads the agent's own; under a launcher, nothing.
    Callback want_input;
    std::optional<TerminalShape> terminal;

    /// What came before the agent.
    std::vector<Phase> phases;
    TimePoint started = Clock::now();
    /// Optional. Called whenever a round's ranks have started here.
    std::function<void(const Progress&)> on_progress;

    // For a detached job.
    /// Called whenever all of a round's ranks here have got as far as their programs.
    std::function<void(const Progress&)> on_running;
    /// Optional. Called whenever this node has become a spare.
    Callback on_spare;
    std::function<void(const AttachReply&)> answer_attach;
};

}  // namespace dlaunch
