#pragma once

#include <set>
#include <string>
#include <vector>

#include "launcher/plan/plan.hpp"

namespace dlaunch {

/// A command that starts the agents of one or more nodes.
struct StarterCommand {
    std::set<int> nodes;
    std::vector<std::string> words;
    /// Prefixes of variables to keep from it.
    std::vector<std::string> unset;
    /// The command is the agent itself, on this host.
    bool direct = false;
    /// It gets TERM if the launcher is killed. Agents notice that by themselves, but a login that hangs would not.
    bool tied = true;
    /// Nothing is gained by waiting for it to notice that its agent has finished.
    bool disposable = false;
    /// What to try if it fails.
    std::string advice;
};

struct StarterInput {
    const Plan& plan;
    const std::vector<std::string>& user_arguments;
    const Environment& environment;
    /// dlaunch's own path, which must be the same on every node.
    std::string executable;
    /// Where the ticket is, for starters that have no standard input.
    std::string ticket_file;
};

[[nodiscard]] bool needs_ticket_file(StarterKind kind);

/// Throws a Failure.
[[nodiscard]] std::vector<StarterCommand> starter_commands(const StarterInput& input);

// One for each starter.
[[nodiscard]] StarterCommand ssh_command(const StarterInput& input, int node);
[[nodiscard]] StarterCommand pbsdsh_command(const StarterInput& input, int node);
[[nodiscard]] StarterCommand blaunch_command(const StarterInput& input, int node);
[[nodiscard]] StarterCommand qrsh_command(const StarterInput& input, int node);
/// `job_details` is the output of `scontrol -d show job`.
[[nodiscard]] std::vector<StarterCommand> srun_commands(const StarterInput& input, const std::string& job_details);

/// `dlaunch --agent NODE [TICKET_FILE]`.
[[nodiscard]] std::vector<std::string> agent_words(const StarterInput& input, const std::string& node);

/// The same for a starter that hands them to a shell. No text of the user's job is among them.
[[nodiscard]] std::vector<std::string> quoted_agent_words(const StarterInput& input, int node);

}  // namespace dlaunch
