#include "launcher/schedulers/starter.hpp"

#include "agent/launch_messages.hpp"
#include "common/failure.hpp"
#include "common/net/interfaces.hpp"
#include "common/net/socket.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"

namespace dlaunch {
namespace {

std::string shell_quote(const std::string& word) {
    constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./+";
    if (word.find_first_not_of(plain) == std::string::npos) return word;
    return fmt::format("'{}'", join(split(word, '\''), "'\\''"));
}

bool is_this_host(const Host& host, const Plan& plan, const std::vector<Interface>& interfaces) {
    if (!host.user.empty() || host.port) return false;
    const auto address = Address::parse(host.name);
    // Not is_same_host: n1.east and n1.west may both be called n1.
    return names_loopback(host.name) || host.name == plan.own_host ||
           lower_case(host.name) == lower_case(this_host()) || (address && is_own_address(interfaces, *address));
}

std::string ask_slurm_for_job(const Environment& environment) {
    const auto job = lookup(environment, "SLURM_JOB_ID");
    const auto scontrol = find_in_path("scontrol", environment);
    return job && scontrol ? run_for_output({*scontrol, "-d", "show", "job", *job}, environment, 20s) : "";
}

StarterCommand remote_command(const StarterInput& input, int node) {
    switch (input.plan.starter) {
        case StarterKind::pbsdsh:
            return pbsdsh_command(input, node);
        case StarterKind::blaunch:
            return blaunch_command(input, node);
        case StarterKind::qrsh:
            return qrsh_command(input, node);
        default:
            return ssh_command(input, node);
    }
}

}  // namespace

bool needs_ticket_file(StarterKind kind) {
    return kind == StarterKind::pbsdsh || kind == StarterKind::blaunch || kind == StarterKind::qrsh;
}

std::vector<StarterCommand> starter_commands(const StarterInput& input) {
    const Plan& plan = input.plan;
    if (plan.starter == StarterKind::srun) return srun_commands(input, ask_slurm_for_job(input.environment));

    const bool all_local = plan.starter == StarterKind::local;
    const std::vector<Interface> interfaces = all_local ? std::vector<Interface>{} : list_interfaces();
    std::vector<StarterCommand> commands;
    for (int node = 0; node < std::ssize(plan.hosts); ++node) {
        if (all_local || is_this_host(plan.hosts[static_cast<std::size_t>(node)], plan, interfaces)) {
            commands.push_back({.nodes = {node},
                                .words = {input.executable, std::string{agent_flag}, std::to_string(node)},
                                .direct = true,
                                .tied = false});
        } else {
            commands.push_back(remote_command(input, node));
        }
    }
    return commands;
}

std::vector<std::string> agent_words(const StarterInput& input, const std::string& node) {
    std::vector<std::string> words{input.executable, std::string{agent_flag}, node};
    if (!input.ticket_file.empty()) words.push_back(input.ticket_file);
    return words;
}

std::vector<std::string> quoted_agent_words(const StarterInput& input, int node) {
    std::vector<std::string> words = agent_words(input, std::to_string(node));
    for (std::string& word : words) word = shell_quote(word);
    return words;
}

}  // namespace dlaunch
