#pragma once

// Between a fan-out launcher and its agents. Field order is wire format: add at the end only.

#include <optional>
#include <variant>

#include "agent/io/input.hpp"
#include "agent/io/output_sink.hpp"
#include "agent/plan/spec.hpp"
#include "agent/process/keeper_messages.hpp"
#include "agent/ssh/relocation.hpp"
#include "agent/sweep/claim.hpp"
#include "common/protocol/progress.hpp"

namespace dlaunch {

inline constexpr std::size_t launch_frame_limit = 16U << 20U;

/// The hidden first argument that makes dlaunch an agent: `dlaunch --agent NODE [TICKET_FILE]`.
inline constexpr std::string_view agent_flag = "--agent";

/// How an agent finds its launcher. It holds the job's key, so it travels on standard input or in a private file.
struct LaunchTicket {
    std::string job_id;
    std::string secret;
    std::string launcher_host;
    std::vector<std::string> addresses;
    std::uint16_t port = 0;
    /// The agent's standard input and output lead to the launcher too, through ssh.
    bool has_tunnel = false;
    /// For a host that has needed a copy of dlaunch or of the code.
    std::optional<Relocation> relocation;

    /// Tells this job's processes from another's of the same id.
    [[nodiscard]] std::string identity() const { return launcher_host + ':' + std::to_string(port); }
};

// Both ends send Heartbeats.

// From the launcher, with StopRequest, SignalRanks, Input, Query and AttachRequest. A Verdict ends the agent's part.

struct Launch {
    /// Without hosts in its rendezvous, the daemon is the launcher's own.
    AgentSpec spec;
    /// NAME=VALUE, to lay over the agent's own.
    std::vector<std::string> environment;
    /// NAME=VALUE, for where the agent has none.
    std::vector<std::string> fallback_environment;
    std::string directory;
    unsigned umask = 0;
    bool has_input = false;
    std::optional<TerminalShape> terminal;
    /// What the launcher has done so far.
    std::vector<Phase> phases;
};

// From an agent, with Note, RollCall, InputWanted, Progress, RankStatus, AttachReply and GpuUse. Its last message is a
// Verdict.

struct AgentArrival {
    /// Its number, or the scheduler's name for it.
    std::string node;
    std::string version;
    /// It was cut off from the launcher, and has ended its ranks since.
    bool returning = false;
};

struct Output {
    int rank = 0;
    Channel channel = Channel::output;
    std::string bytes;
    std::string prefix;
};

/// Under --detach: every rank of this node has got as far as its program.
struct RanksRun {
    int attempt = 0;
    /// How many nodes are to say so.
    int nodes = 0;
};

/// In both directions: a frame between a rank and the Python that called dlaunch.run. See call_relay.hpp.
struct CallFrame {
    std::string bytes;
};

using LaunchMessage = std::variant<LaunchTicket, AgentArrival, Launch, StopRequest, SignalRanks, Output, Note, Verdict,
                                   Heartbeat, RollCall, Input, InputWanted, Progress, Query, RankStatus, RanksRun,
                                   AttachRequest, AttachReply, CallFrame, GpuUse>;

[[nodiscard]] std::string encode_launch(const LaunchMessage& message);
[[nodiscard]] std::optional<LaunchMessage> decode_launch(std::string_view body);
/// Whether the body is an optional message that a later release added, which is to be skipped.
[[nodiscard]] bool is_later_launch_message(std::string_view body);

}  // namespace dlaunch
