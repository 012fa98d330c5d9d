#pragma once

// Between the supervisor and the process of a role. Both are the same executable on one host.

#include <variant>

#include "agent/launch_messages.hpp"
#include "launcher/hosts/host.hpp"

namespace dlaunch {

/// The hidden first argument that makes dlaunch the process of a role. Its standard input is the link.
inline constexpr std::string_view role_process_flag = "--role-process";

/// The supervisor's `role` in a JobSummary, by which dlaunchctl knows a job with roles.
inline constexpr std::string_view supervisor_of_roles = "roles";

// From the supervisor, with StopRequest and SignalRanks.

/// The first message: as much of a Plan and its Options as running them takes.
struct RoleOrder {
    AgentSpec spec;
    /// Empty for a role that runs in this process's own agent.
    std::string starter;
    std::string missing_starter;
    std::vector<Host> hosts;
    bool nproc_given = false;
    bool whole_allocation = false;
    bool chose_master_port = false;
    bool inside_task = false;
    std::string own_host;
    std::vector<std::string> launcher_arguments;
    std::vector<std::string> sync;
};

/// Which of the supervisor's streams are congested.
struct HoldOutput {
    bool output = false;
    bool errors = false;

    bool operator==(const HoldOutput&) const = default;
};

// From a role, with Output, Note, RollCall and RanksRun.

struct RoleOutcome {
    Verdict verdict;
    Progress progress;
    JobHistory history;
    /// When its first rank failed or was told to stop, or a little later, on the host's steady clock.
    std::optional<Duration> began_to_end;
};

using RoleMessage =
    std::variant<RoleOrder, HoldOutput, StopRequest, SignalRanks, Output, Note, RollCall, RanksRun, RoleOutcome>;

[[nodiscard]] std::string encode_role(const RoleMessage& message);
[[nodiscard]] std::optional<RoleMessage> decode_role(std::string_view body);

}  // namespace dlaunch
