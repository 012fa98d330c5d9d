#include "launcher/plan/sweep_plan.hpp"

#include <algorithm>
#include <utility>

#include "agent/sweep/gpu_choice.hpp"
#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "launcher/schedulers/slurm.hpp"

namespace dlaunch {
namespace {

bool is_own_host(const Host& host, const Plan& plan) {
    return host.user.empty() && !host.port &&
           (names_loopback(host.name) || host.name == plan.own_host ||
            lower_case(host.name) == lower_case(this_host()));
}

std::string name_in_claims(const Plan& plan, std::size_t node) {
    const Host& host = plan.candidates[node];
    // Each agent of --launcher local has its own part of the GPUs.
    if (plan.starter == &local_starter) return fmt::format("part {} of {}", node, plan.hosts.size());
    if (is_own_host(host, plan)) return {};
    return lower_case(host.port ? fmt::format("{}:{}", host.name, *host.port) : host.name);
}

std::optional<int> gpus_wanted(const Plan& plan, const Options& options, const Host& host) {
    const BindingPolicy& binding = plan.spec.binding;
    if (binding.gpus == BindingPolicy::Gpus::none) return 0;
    AgentSpec counted{.ranks = options.spec.ranks};
    apply_host(host, plan.nproc_given, "", counted);
    const std::optional<int> ranks = fixed_count(counted.ranks);
    if (!ranks || binding.gpus == BindingPolicy::Gpus::whole_node) return std::nullopt;
    return *ranks * binding.gpus_per_rank;
}

std::vector<std::string> listed_gpus(const GpuGrant& grant) {
    return grant.gpus.empty() ? std::vector<std::string>{} : split(list_entries(grant.gpus), ',');
}

/// The fewest nodes that the job can start on, without its spares.
int least_members(const AgentSpec& spec, const Recovery& recovery) {
    if (!recovery.elastic()) return spec.members;
    const int multiple = recovery.member_multiple;
    return std::min((recovery.least_members + multiple - 1) / multiple * multiple, spec.members);
}

}  // namespace

void take_part_in_sweep(const Environment& environment, Plan& plan) {
    AgentSpec& spec = plan.spec;
    // A dlaunch inside a rank works within what the outer one has claimed.
    if (is_nested(environment)) {
        spec.waits_for_gpus = false;
        return;
    }
    if (plan.mode != Plan::Mode::peer) {
        spec.claim_id = random_hex(8);
        return;
    }
    const std::vector<std::uint16_t>& ports = spec.rendezvous.ports;
    spec.claim_id = fmt::format("peers {:08x} {}", stable_hash(spec.job_id), ports.empty() ? 0 : ports.front());
    const bool is_on_one_node = spec.tasks_here >= spec.members + spec.recovery.spares;
    if (is_on_one_node || !std::exchange(spec.waits_for_gpus, false) || !speaks_for_tasks(spec)) return;
    plan.warnings.emplace_back(
        "--wait-for-gpus has no effect on peers of several nodes, since two jobs could each hold a node that the other "
        "waits for; run dlaunch once for each job, or leave the waiting to the scheduler");
}

std::optional<NodeRequest> request_nodes(const Plan& plan, const Options& options, const Environment& environment,
                                         const std::function<Environment()>& from_scheduler) {
    const bool is_alone = plan.mode == Plan::Mode::alone;
    if (is_alone && plan.candidates.size() == 1) return std::nullopt;

    // The launcher's own variable holds for the agents that are its children. srun sets it anew.
    const GpuGrant own_grant = find_grant(environment, {});
    const bool inherits = is_alone || plan.starter != &srun_starter;
    const bool chose_own = inherits && !own_grant.gpus.empty() &&
                           std::ranges::any_of(plan.hosts, [&](const Host& host) { return is_own_host(host, plan); }) &&
                           is_users_choice(own_grant, environment, from_scheduler());
    const std::vector<std::string> sent = listed_gpus(find_grant(from_assignments(plan.spec.extra_environment), {}));
    // The same list would mean other GPUs on another node.
    const bool stays = chose_own || !sent.empty();

    const auto spares = static_cast<std::size_t>(plan.spec.recovery.spares);
    NodeRequest request{.least = static_cast<std::size_t>(least_members(plan.spec, options.spec.recovery)) + spares,
                        .most = plan.hosts.size(),
                        .oversubscribe = plan.spec.binding.oversubscribe};
    for (std::size_t node = 0; node < (stays ? plan.hosts.size() : plan.candidates.size()); ++node) {
        const Host& host = plan.candidates[node];
        NodeOption option{.host = name_in_claims(plan, node), .gpus = gpus_wanted(plan, options, host)};
        if (option.gpus != 0) {
            option.entries = sent.empty() && chose_own && is_own_host(host, plan) ? listed_gpus(own_grant) : sent;
            if (option.entries.empty()) option.positions = host.gpus;
        }
        request.options.push_back(std::move(option));
    }
    return request;
}

std::string follow_choice(const NodeRequest& request, const NodeChoice& choice, const Options& options, Plan& plan) {
    // The positions ascend, so the last tells whether they are the first ones.
    if (choice.nodes.size() != plan.hosts.size() || choice.nodes.back() != plan.hosts.size() - 1) {
        std::vector<Host> hosts;
        hosts.reserve(choice.nodes.size());
        for (const std::size_t node : choice.nodes) hosts.push_back(plan.candidates.at(node));
        move_to_hosts(options, std::move(hosts), plan);
    }
    // A step of srun holds all of its nodes. One that needs the whole allocation takes its turn in Slurm.
    const bool needs_all = plan.whole_allocation && !choice.leaves_gpus && choice.fit != NodeChoice::Fit::never;
    plan.beside_other_jobs = choice.has_company && !needs_all;
    if (choice.fit != NodeChoice::Fit::later) return {};

    if (needs_all && plan.starter == &srun_starter && plan.source == slurm_scheduler.name && !plan.inside_task) {
        return fmt::format(
            "this job needs the whole allocation, so srun may wait for {}; add --wait-for-gpus, which "
            "--join-timeout does not limit",
            list_some(choice.holders, 4));
    }
    if (!choice.without_gpus || request.most == request.options.size()) return {};
    return fmt::format(
        "this job shares nodes with another: it needs {}; add --wait-for-gpus, to start when they are free",
        describe_lack(request, choice));
}

std::string describe_lack(const NodeRequest& request, const NodeChoice& choice) {
    const NodeOption& option = request.options.at(choice.nodes.front());
    std::string gpus = option.gpus ? count_of(*option.gpus, "GPU") : "all GPUs";
    if (option.is_chosen()) gpus = "the chosen GPUs";
    const std::string nodes = count_of(static_cast<std::int64_t>(request.least), "node");
    return fmt::format(
        "{}, with room on {} of {}; the rest is held by {}",
        choice.without_gpus ? nodes : fmt::format("{} on {}{}", gpus, request.least > 1 ? "each of " : "", nodes),
        choice.with_room, request.options.size(), list_some(choice.holders, 4));
}

}  // namespace dlaunch
