#include "launcher/schedulers/starter.hpp"

#include "agent/launch_messages.hpp"
#include "common/failure.hpp"
#include "common/net/interfaces.hpp"
#include "common/net/socket.hpp"

namespace dlaunch {
namespace {

bool is_this_host(const Host& host, const std::string& own_host, const std::vector<Interface>& interfaces) {
    if (!host.user.empty() || host.port) return false;
    const auto address = Address::parse(host.name);
    // Not is_same_host: n1.east and n1.west may both be called n1.
    return names_loopback(host.name) || host.name == own_host || lower_case(host.name) == lower_case(this_host()) ||
           (address && is_own_address(interfaces, *address));
}

StarterCommand direct_command(const StarterInput& input, int node) {
    return {.nodes = {node},
            .words = {input.executable, std::string{agent_flag}, std::to_string(node)},
            .direct = true,
            .tied = false};
}

std::vector<StarterCommand> local_commands(const StarterInput& input) {
    std::vector<StarterCommand> commands;
    commands.reserve(input.hosts.size());
    for (int node = 0; node < std::ssize(input.hosts); ++node) commands.push_back(direct_command(input, node));
    return commands;
}

}  // namespace

constexpr Starter local_starter{.name = "local", .reach = Starter::Reach::this_host, .commands = local_commands};

std::vector<StarterCommand> command_per_node(const StarterInput& input,
                                             StarterCommand (*remote_command)(const StarterInput&, int)) {
    const std::vector<Interface> interfaces = list_interfaces();
    std::vector<StarterCommand> commands;
    for (int node = 0; node < std::ssize(input.hosts); ++node) {
        const bool here = is_this_host(input.host(node), input.own_host, interfaces);
        commands.push_back(here ? direct_command(input, node) : remote_command(input, node));
    }
    return commands;
}

StarterCommand batch_command(const StarterInput& input, int node, const std::string& program,
                             const std::vector<std::string>& options, const std::vector<std::string>& agent) {
    StarterCommand command{.nodes = {node}, .words = {program}};
    extend(command.words, input.user_arguments);
    extend(command.words, options);
    extend(command.words, agent);
    command.advice = fmt::format(
        "every node must see {} and the job's key in {} (is that folder shared?); the job's own output files may say "
        "more",
        input.executable.string(), input.ticket_file.string());
    return command;
}

std::vector<std::string> agent_words(const StarterInput& input, const std::string& node) {
    std::vector<std::string> words{input.executable, std::string{agent_flag}, node};
    if (!input.ticket_file.empty()) words.push_back(input.ticket_file);
    return words;
}

std::string shell_quote(std::string_view word) {
    constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./+";
    if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) return std::string{word};
    std::string quoted = "'";
    for (const char letter : word) {
        // Between single quotes, csh still heeds the second of these, and fish the third.
        const bool is_special = letter == '\'' || letter == '!' || letter == '\\';
        quoted += is_special ? fmt::format("'\\{}'", letter) : std::string{letter};
    }
    return quoted + '\'';
}

std::vector<std::string> quoted_agent_words(const StarterInput& input, int node) {
    std::vector<std::string> words = agent_words(input, std::to_string(node));
    for (std::string& word : words) word = shell_quote(word);
    return words;
}

}  // namespace dlaunch
