#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "launcher/schedulers/starter.hpp"

namespace dlaunch {
namespace {

/// What makes a plain session of whatever the user's ssh_config has set up for interactive logins.
// clang-format off
constexpr auto session_options = std::to_array<const char*>({
    "-T", "-x",                       // A terminal would mangle the ticket.
    "-oBatchMode=yes",                // A prompt would wait for ever.
    "-oConnectTimeout=15",
    "-oControlMaster=no",             // A master would take the user's other sessions with it when the job ends.
    "-oExitOnForwardFailure=no",      // Only one login can have a forwarded port. Forwards stay, for a job that uses one.
    "-oPermitLocalCommand=no",
    "-oLogLevel=VERBOSE",             // The least at which every version tells a dropped login from a refused one.
    "-oIgnoreUnknown=*",              // Older versions lack the rest. A list would replace the user's own.
    "-oRemoteCommand=none", "-oSessionType=default", "-oStdinNull=no", "-oForkAfterAuthentication=no",
});
// clang-format on

/// Whether the server, or a jump host, hung up before its greeting, as sshd does past MaxStartups. A jump host's
/// refusal ends the same way, so any other complaint rules that out. rsync, whose login it may have been, adds two
/// lines of its own.
bool ssh_was_dropped(const std::string& output) {
    const auto is_early_hang_up = [](const std::string& line) {
        return contains(line, "_exchange_identification: ") &&
               (contains(line, "Connection closed") || contains(line, "Connection reset"));
    };
    const auto fits = [&](const std::string& line) {
        constexpr std::array starts{"Connection closed by ",
                                    "Connection reset by ",
                                    "Warning: Permanently added ",
                                    "OpenSSH_",
                                    "debug",
                                    "rsync: connection unexpectedly closed",
                                    "rsync error: "};
        return trim(line).empty() || is_early_hang_up(line) ||
               std::ranges::any_of(starts, [&](const char* start) { return line.starts_with(start); });
    };
    const std::vector<std::string> lines = split(output, '\n');
    return std::ranges::any_of(lines, is_early_hang_up) && std::ranges::all_of(lines, fits);
}

/// Whether ssh found no such name, or no server at its address.
bool ssh_came_too_early(const std::string& output) {
    return contains(output, "ssh: Could not resolve hostname ") || contains(output, "ssh: connect to host ");
}

StarterCommand ssh_command(const StarterInput& input, int node) {
    const Host& host = input.host(node);
    StarterCommand command{.nodes = {node}, .words = {"ssh"}, .logs_in = true, .disposable = true};
    // ssh keeps the first value that it is given for an option, so the user's come first.
    extend(command.words, input.user_arguments);
    command.words.insert(command.words.end(), session_options.begin(), session_options.end());
    if (!host.user.empty()) extend(command.words, {"-l", host.user});
    if (host.port) extend(command.words, {"-p", std::to_string(*host.port)});
    command.words.push_back(host.name);
    command.advice =
        fmt::format("`ssh {}{} true` must work without a prompt", host.user.empty() ? "" : host.user + '@', host.name);
    command.harmless_messages = {"Authenticated to ", "Transferred: sent ", "Bytes per second: "};
    command.was_dropped = ssh_was_dropped;
    if (input.hosts_may_be_late) command.came_too_early = ssh_came_too_early;
    return command;
}

}  // namespace

constexpr Starter ssh_starter{
    .name = "ssh",
    .reach = Starter::Reach::any_host,
    .commands = [](const StarterInput& input) { return command_per_node(input, ssh_command); },
};

}  // namespace dlaunch
