#include "common/text.hpp"
#include "launcher/schedulers/starter.hpp"

namespace dlaunch {
namespace {

StarterCommand ssh_command(const StarterInput& input, int node) {
    const Host& host = input.host(node);
    StarterCommand command{.nodes = {node}, .words = {"ssh"}, .disposable = true};
    // ssh keeps the first value that it is given for an option, so the user's come first.
    extend(command.words, input.user_arguments);
    // -T: a terminal would mangle the ticket. BatchMode: a prompt would wait for ever.
    // ControlMaster: a master would take the user's other sessions with it when the job ends.
    extend(command.words, {"-T", "-x", "-oBatchMode=yes", "-oConnectTimeout=15", "-oControlMaster=no"});
    if (!host.user.empty()) extend(command.words, {"-l", host.user});
    if (host.port) extend(command.words, {"-p", std::to_string(*host.port)});
    extend(command.words, {host.name, "exec " + join(quoted_agent_words(input, node), " ")});
    command.advice = fmt::format("`ssh {}{} {} --version` must work without a prompt",
                                 host.user.empty() ? "" : host.user + '@', host.name, input.executable.string());
    return command;
}

}  // namespace

constexpr Starter ssh_starter{
    .name = "ssh",
    .reach = Starter::Reach::any_host,
    .commands = [](const StarterInput& input) { return command_per_node(input, ssh_command); },
};

}  // namespace dlaunch
