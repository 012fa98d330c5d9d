// The one-host-at-a-time starters of PBS, LSF and Grid Engine.

#include "common/text.hpp"
#include "launcher/schedulers/starter.hpp"

namespace dlaunch {
namespace {

StarterCommand command_of(const StarterInput& input, int node, const std::vector<std::string>& options,
                          const std::vector<std::string>& agent) {
    StarterCommand command{.nodes = {node}, .words = {std::string{name_of(input.plan.starter)}}};
    extend(command.words, input.user_arguments);
    extend(command.words, options);
    extend(command.words, agent);
    command.advice = fmt::format("every node must see {} and the folder of {}; the job's own output files may say more",
                                 input.executable, input.ticket_file);
    return command;
}

const Host& host_of(const StarterInput& input, int node) { return input.plan.hosts.at(static_cast<std::size_t>(node)); }

}  // namespace

StarterCommand pbsdsh_command(const StarterInput& input, int node) {
    // -n takes a line of the nodefile, and no shell is involved.
    return command_of(input, node, {"-n", std::to_string(host_of(input, node).scheduler_index), "--"},
                      agent_words(input, std::to_string(node)));
}

StarterCommand blaunch_command(const StarterInput& input, int node) {
    return command_of(input, node, {"-n", host_of(input, node).name}, quoted_agent_words(input, node));
}

StarterCommand qrsh_command(const StarterInput& input, int node) {
    return command_of(input, node, {"-inherit", "-nostdin", host_of(input, node).name},
                      quoted_agent_words(input, node));
}

}  // namespace dlaunch
