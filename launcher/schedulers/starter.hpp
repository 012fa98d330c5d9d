#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/os/environment.hpp"
#include "launcher/hosts/host.hpp"

namespace dlaunch {

/// A command that starts the agents of one or more nodes.
struct StarterCommand {
    std::set<int> nodes;
    std::vector<std::string> words;
    /// Prefixes of variables to keep from it.
    std::vector<std::string> unset;
    /// Variables to give it, after those are gone.
    Environment set;
    /// The command is the agent itself, on this host.
    bool direct = false;
    /// The command is ssh, up to the host's name. A Login adds what to run there, and talks to it.
    bool logs_in = false;
    /// For a login: the host's own dlaunch has failed, so it is to run a copy of the launcher's.
    bool needs_copy = false;
    /// It gets TERM if the launcher is killed. Agents notice that by themselves, but a login that hangs would not.
    bool tied = true;
    /// Nothing is gained by waiting for it to notice that its agent has finished.
    bool disposable = false;
    /// What to try if it fails.
    std::string advice;
    /// Parts of lines that it may print, and that are never the cause of a failure.
    std::vector<std::string_view> harmless_messages;
    /// For a command that has failed: whether its output shows a server that was only too busy, and started nothing.
    bool (*was_dropped)(const std::string& output) = [](const std::string&) { return false; };
    /// For a command that has failed: whether its output shows a host that is still starting, and worth waiting for.
    bool (*came_too_early)(const std::string& output) = [](const std::string&) { return false; };
    /// For a command that goes on when one of its agents fails: the hosts that its output names as failed, if any.
    std::optional<std::string> (*failed_hosts)(const std::string& output) = [](const std::string&) {
        return std::optional<std::string>{};
    };
};

/// What a starter's commands are made from.
struct StarterInput {
    /// The job's hosts, by node number.
    std::vector<Host> hosts;
    /// The hosts are all that the scheduler has granted.
    bool whole_allocation = false;
    /// The launcher is itself one of the scheduler's tasks, or a rank of another dlaunch.
    bool inside_task = false;
    /// The hosts were started along with this one, so their names and their sshd may not be there yet.
    bool hosts_may_be_late = false;
    /// The scheduler's name for this host.
    std::string own_host;
    /// The values of --launcher-arg.
    std::vector<std::string> user_arguments;
    Environment environment;
    /// dlaunch's own path. Unless the starter `logs_in`, it must be the same on every node.
    std::filesystem::path executable;
    /// Where the ticket is, for a starter that `needs_ticket_file`.
    std::filesystem::path ticket_file;

    [[nodiscard]] const Host& host(int node) const { return hosts.at(static_cast<std::size_t>(node)); }
};

/// A way to start agents, which --launcher chooses.
struct Starter {
    /// The hosts on which a starter can start an agent.
    enum class Reach { this_host, any_host, allocation };

    /// The value of --launcher, which is also the program that it runs.
    std::string_view name;
    Reach reach = Reach::allocation;
    /// It passes no standard input on, so agents read their ticket from a file.
    bool needs_ticket_file = false;
    /// Its scheduler kills the whole job, the launcher included, about a second after any agent was killed.
    bool kills_job_after_loss = false;
    /// The commands that between them start every node's agent. Throws a Failure.
    std::vector<StarterCommand> (*commands)(const StarterInput&) = nullptr;
};

/// The starters that belong to no scheduler.
extern const Starter local_starter, ssh_starter;

// The parts from which starters build their commands.

/// One command for each node: `remote_command`, or on this host the agent itself.
[[nodiscard]] std::vector<StarterCommand> command_per_node(const StarterInput& input,
                                                           StarterCommand (*remote_command)(const StarterInput&, int));

/// `PROGRAM USER_ARGUMENTS... OPTIONS... AGENT...` for one node, for a starter that `needs_ticket_file`.
[[nodiscard]] StarterCommand batch_command(const StarterInput& input, int node, const std::string& program,
                                           const std::vector<std::string>& options,
                                           const std::vector<std::string>& agent);

/// `dlaunch --agent NODE [TICKET_FILE]`.
[[nodiscard]] std::vector<std::string> agent_words(const StarterInput& input, const std::string& node);

/// One word, as sh, csh and fish all read it.
[[nodiscard]] std::string shell_quote(std::string_view word);

/// `agent_words` for a starter that hands them to a shell. No text of the user's job is among them.
[[nodiscard]] std::vector<std::string> quoted_agent_words(const StarterInput& input, int node);

}  // namespace dlaunch
