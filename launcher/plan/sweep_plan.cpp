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

/// Whether the user, and not the scheduler, has set a variable to say that there are no GPUs.
bool user_hides_gpus(const Environment& environment, const std::function<Environment()>& from_scheduler) {
    if (may_have_gpus(environment)) return false;
    // A script may have replaced itself with dlaunch, which leaves no process with the scheduler's list.
    return may_have_gpus(from_scheduler()) || parse_integer(lookup(environment, "SLURM_GPUS_ON_NODE").value_or("")) > 0;
}

/// Such tasks claim one by one, and not the first for all.
bool tasks_have_own_gpus(const AgentSpec& spec, const Environment& environment) {
    const auto listed = std::ssize(find_grant(environment, {}).gpus);
    if (spec.tasks_here <= 1 || listed == 0) return false;
    return listed < std::int64_t{spec.tasks_here} * spec.binding.gpus_per_rank ||
           lookup(environment, "SLURMD_TRES_BIND") || lookup(environment, "SLURM_GPUS_PER_TASK") ||
           parse_integer(lookup(environment, "SLURM_GPUS_ON_NODE").value_or("")) > listed;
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
    // Peers without an id are told apart by where they meet.
    const std::vector<std::string>& hosts = spec.rendezvous.hosts;
    const std::vector<std::uint16_t>& ports = spec.rendezvous.ports;
    spec.claim_id =
        fmt::format("peers {:08x} {}", stable_hash(spec.job_id + '\n' + (hosts.empty() ? "" : hosts.front())),
                    ports.empty() ? 0 : ports.front());
    const bool is_on_one_node = spec.tasks_here >= spec.members + spec.recovery.spares;
    if (is_on_one_node && !tasks_have_own_gpus(spec, environment)) return;
    if (!std::exchange(spec.waits_for_gpus, false) || !speaks_for_tasks(spec)) return;
    plan.warnings.push_back(
        fmt::format("--wait-for-gpus has no effect on {}, since two jobs could each hold a {} that the other waits "
                    "for; run dlaunch once for each job, or leave the waiting to the scheduler",
                    is_on_one_node ? "tasks that each see their own GPUs" : "peers of several nodes",
                    is_on_one_node ? "GPU" : "node"));
}

std::optional<NodeRequest> request_nodes(const Plan& plan, const Options& options, const Environment& environment,
                                         const std::function<Environment()>& from_scheduler) {
    const bool is_alone = plan.mode == Plan::Mode::alone;
    if (is_alone && plan.candidates.size() == 1) return std::nullopt;

    // The launcher's own variable holds for the agents that are its children. srun sets it anew.
    const GpuGrant own_grant = find_grant(environment, {});
    const bool inherits = (is_alone || plan.starter != &srun_starter) &&
                          std::ranges::any_of(plan.hosts, [&](const Host& host) { return is_own_host(host, plan); });
    const bool chose_own =
        inherits && !own_grant.gpus.empty() && is_users_choice(own_grant, environment, from_scheduler());
    const Environment extra = from_assignments(plan.spec.extra_environment);
    const std::vector<std::string> sent = listed_gpus(find_grant(extra, {}));
    const bool hides_own = inherits && sent.empty() && user_hides_gpus(environment, from_scheduler);
    const bool hides_all = !may_have_gpus(extra);
    // The same list would mean other GPUs on another node.
    const bool stays = chose_own || !sent.empty() || hides_own || hides_all;

    const auto spares = static_cast<std::size_t>(plan.spec.recovery.spares);
    NodeRequest request{.least = static_cast<std::size_t>(least_members(plan.spec, options.spec.recovery)) + spares,
                        .most = plan.hosts.size(),
                        .oversubscribe = plan.spec.binding.oversubscribe || !plan.spec.errors_are_fatal,
                        .only_agents_count = plan.starter != &srun_starter};
    for (std::size_t node = 0; node < (stays ? plan.hosts.size() : plan.candidates.size()); ++node) {
        const Host& host = plan.candidates[node];
        NodeOption option{.host = name_in_claims(plan, node), .gpus = gpus_wanted(plan, options, host)};
        if (hides_all || (hides_own && is_own_host(host, plan))) option.gpus = 0;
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
        if (choice.left_gpu_node && choice.nodes.back() >= request.most)
            plan.left_gpu_host = plan.candidates.at(*choice.left_gpu_node).name;
        move_to_hosts(options, std::move(hosts), plan);
    }
    // A step of srun holds all of its nodes. One that needs the whole allocation takes its turn in Slurm.
    const bool needs_all = plan.whole_allocation && !choice.leaves_gpus && choice.fit != NodeChoice::Fit::impossible;
    // A step overlaps on all of its nodes or on none, and only Slurm keeps it off the GPUs of the user's steps.
    plan.beside_other_jobs = choice.has_company && !needs_all && !choice.beside_step;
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
