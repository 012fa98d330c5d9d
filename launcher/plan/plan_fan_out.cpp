#include <algorithm>
#include <set>

#include "common/failure.hpp"
#include "common/os/exec.hpp"
#include "common/os/random.hpp"
#include "launcher/hosts/host_filter.hpp"
#include "launcher/plan/listed_hosts.hpp"
#include "launcher/plan/mpirun_variables.hpp"
#include "launcher/plan/plan.hpp"
#include "launcher/plan/total_ranks.hpp"
#include "launcher/schedulers/slurm.hpp"

namespace dlaunch {
namespace {

using Places = std::vector<std::optional<std::size_t>>;

Places find_places(const std::vector<Host>& hosts, const Allocation& allocation) {
    return find_among_granted(hosts, allocation.hosts, allocation.holds_own_node ? allocation.own_node : std::nullopt);
}

/// Gives each host its name and place in the allocation, by which a scheduler's starter addresses it.
void locate_in_allocation(Plan& plan, const Allocation& allocation, const Places& places) {
    plan.spec.slurm_variables = allocation.scheduler->sets_slurm_variables;
    for (std::size_t node = 0; node < plan.hosts.size(); ++node) {
        Host& host = plan.hosts[node];
        const std::optional<std::size_t>& place = places[node];
        if (!place) {
            reject_input("{} is not in the allocation ({}), or is listed under two names; leave it out", host.name,
                         list_some(names_of(allocation.hosts)));
        }
        host.name = allocation.hosts[*place].name;
        host.scheduler_index = allocation.hosts[*place].scheduler_index;
    }
}

/// Throws unless the plan's starter is that of the allocation's scheduler.
Allocation require_own_allocation(const Plan& plan, const std::optional<Allocation>& allocation) {
    if (allocation && allocation->scheduler->starter == plan.starter) return *allocation;
    reject_input(
        "--launcher {} works only inside a job of its scheduler, and this is not one; submit the command as a job, or "
        "use --launcher ssh",
        plan.starter->name);
}

/// Why listed hosts cannot be started through the scheduler. Empty if they can.
std::string obstacle_to_scheduler(const Options& options, const LaunchContext& context, const Plan& plan,
                                  const Allocation& allocation, const Places& places) {
    for (std::size_t node = 0; node < plan.hosts.size(); ++node) {
        const Host& host = plan.hosts[node];
        if (!places[node]) return fmt::format("{} is not in the allocation", host.name);
        if (!host.user.empty() || host.port) return fmt::format("{} has a user or a port", host.name);
    }
    // ssh has no long options.
    const std::vector<std::string>& arguments = options.launcher_arguments;
    if (!arguments.empty() && !arguments.front().starts_with("--"))
        return fmt::format("--launcher-arg={} looks like an option of ssh", printable(arguments.front()));
    const std::string starter{allocation.scheduler->starter->name};
    return find_in_path(starter, context.environment) ? "" : starter + " is not in PATH";
}

/// Prefers the scheduler's starter, since an agent that ssh starts is outside the job and sees every GPU.
/// Returns the allocation if the plan uses it.
std::optional<Allocation> choose_starter_for_list(const Options& options, const LaunchContext& context, Plan& plan) {
    plan.starter = options.launcher ? &find_starter(*options.launcher) : &ssh_starter;
    if (options.launcher) {
        if (plan.starter->reach != Starter::Reach::allocation) return std::nullopt;
        Allocation allocation = require_own_allocation(plan, find_allocation(context));
        locate_in_allocation(plan, allocation, find_places(plan.hosts, allocation));
        return allocation;
    }
    // A list of hosts is the advertised way around variables that cannot be used.
    std::optional<Allocation> allocation = find_usable_allocation(context);
    if (!allocation) return std::nullopt;
    const Places places = find_places(plan.hosts, *allocation);
    const std::string obstacle = obstacle_to_scheduler(options, context, plan, *allocation, places);
    if (obstacle.empty()) {
        plan.starter = allocation->scheduler->starter;
        plan.why += fmt::format(", and its hosts are in the allocation ({})", allocation->evidence);
        locate_in_allocation(plan, *allocation, places);
        return allocation;
    }
    const auto is_other_granted_node = [&](const std::optional<std::size_t>& place) {
        return place && static_cast<int>(*place) != allocation->own_node;
    };
    if (std::ranges::any_of(places, is_other_granted_node)) {
        plan.warnings.push_back(
            fmt::format("{}, so the nodes are reached by ssh, where they may see other jobs' GPUs; --launcher ssh ends "
                        "this warning",
                        obstacle));
    }
    return std::nullopt;
}

void choose_allocated_hosts(const Options& options, const LaunchContext& context, const Allocation& allocation,
                            Plan& plan) {
    plan.source = allocation.scheduler->name;
    plan.why = fmt::format("this is inside an allocation ({}), and not one of its tasks", allocation.evidence);
    plan.hosts = allocation.hosts;
    plan.starter = options.launcher ? &find_starter(*options.launcher) : allocation.scheduler->starter;
    if (!options.launcher && !find_in_path(std::string{plan.starter->name}, context.environment)) {
        plan.why += fmt::format("; {} is not in PATH", plan.starter->name);
        plan.missing_starter = fmt::format(
            "dlaunch tried ssh only because {0} is not in PATH on {1}; put it there, or, if this is a container, start "
            "one container on each node with {0}, and dlaunch inside each, or run dlaunch outside with --wrap "
            "'CONTAINER ...'",
            plan.starter->name, context.host);
        plan.starter = &ssh_starter;
    }
    plan.spec.slurm_variables = allocation.scheduler->sets_slurm_variables;
}

/// How many of the hosts the job gets, without its spares. Throws if they are too few.
int count_members(const Options& options, const Plan& plan) {
    const Recovery& recovery = options.spec.recovery;
    const int available = static_cast<int>(plan.hosts.size()) - recovery.spares;
    const int least = recovery.elastic() ? recovery.least_members : options.nnodes.value_or(1);
    if (least > available) {
        reject_input("--nnodes is {}{}{}, but there {}{} ({}); ask for more, or lower it",
                     recovery.elastic() ? "at least " : "", least,
                     recovery.spares > 0 ? fmt::format(" and --spares {}", recovery.spares) : "",
                     plan.hosts.size() == 1 ? "is only " : "are only ", count_of(std::ssize(plan.hosts), "host"),
                     list_some(names_of(plan.hosts)));
    }
    return std::min(options.nnodes.value_or(available), available);
}

/// Keeps the hosts that the job and its spares need, and returns the others that could take their place.
std::vector<Host> keep_needed_hosts(const Options& options, Plan& plan) {
    AgentSpec& spec = plan.spec;
    spec.members = count_members(options, plan);
    if (options.total_ranks) {
        spec.members = deal_to_hosts(options, plan.hosts, plan.warnings);
        plan.nproc_given = false;
        plan.slots_source = "-n";
    }
    const auto end = plan.hosts.begin() + spec.members + spec.recovery.spares;
    std::vector<Host> others{end, plan.hosts.end()};
    plan.hosts.erase(end, plan.hosts.end());
    return others;
}

/// Adds the hosts that the job has not needed. Of a list that is started through a scheduler, it adds those in the
/// allocation, and by their names there.
void add_candidates(std::vector<Host> others, const std::optional<Allocation>& allocation, Plan& plan) {
    if (plan.starter == &local_starter) return;
    const HostIndex granted{allocation ? allocation->hosts : std::vector<Host>{}};
    const HostIndex planned{plan.hosts};
    std::set<std::size_t> added;
    for (Host& host : others) {
        if (allocation) {
            // Not find_places, whose look-ups would delay a job that is alone.
            const std::optional<std::size_t> place = granted.find_same(host.name);
            if (!place || !host.user.empty() || host.port || !added.insert(*place).second) continue;
            host.name = allocation->hosts[*place].name;
            host.scheduler_index = allocation->hosts[*place].scheduler_index;
            if (planned.find(host.name)) continue;
        }
        plan.candidates.push_back(std::move(host));
    }
}

/// Fills in what follows from the plan's hosts.
void settle_on_hosts(const Options& options, Plan& plan) {
    AgentSpec& spec = plan.spec;
    plan.nodes.clear();
    for (const Host& host : plan.hosts) {
        AgentSpec counted{.ranks = spec.ranks};  // Not a copy of the whole spec, which can have megabytes.
        apply_host(host, plan.nproc_given, plan.slots_source, counted);
        plan.nodes.push_back({host.name, fixed_count(counted.ranks)});
    }
    plan.whole_allocation = plan.allocated_nodes == plan.hosts.size();

    // A script that already holds its one node's CPUs and GPUs has nothing to start.
    if (plan.hosts.size() == 1 && !options.launcher && plan.hosts.front().name == plan.own_host &&
        plan.holds_own_node) {
        spec = spec_for_node(plan, 0);
        spec.rendezvous.hosting = Rendezvous::Hosting::alone;
        spec.recovery.least_members = 0;
        plan.mode = Plan::Mode::alone;
        plan.why += "; its one node is this one";
    }
    use_standing_daemon(options, spec);
}

}  // namespace

Plan plan_fan_out(const Options& options, const LaunchContext& context, std::optional<int> default_slots) {
    Plan plan{.mode = Plan::Mode::fan_out, .spec = options.spec, .nproc_given = options.nproc_given};
    std::optional<Allocation> allocation;
    if (lists_hosts(options)) {
        plan.source = options.hostfile.empty() ? "hosts" : "hostfile";
        plan.why = fmt::format("--{} was given", plan.source);
        plan.listed = true;
        plan.hosts = read_listed_hosts(options);
        for (Host& host : plan.hosts) host.slots = host.slots ? host.slots : default_slots;
    } else if (options.launcher == local_starter.name) {
        plan.source = "local";
        plan.why = "--launcher local was given";
        const int nodes = options.nnodes.value_or(std::min(options.nodes_for_total().value_or(1), most_members));
        plan.hosts.resize(static_cast<std::size_t>(nodes) + static_cast<std::size_t>(options.spec.recovery.spares),
                          {.name = context.host});
    } else {
        allocation = find_allocation(context);
        if (!allocation)
            reject_input("--launcher needs hosts; give --hosts or --hostfile, or run it inside a scheduler's job");
        choose_allocated_hosts(options, context, *allocation, plan);
        if (plan.starter != &ssh_starter && plan.starter != allocation->scheduler->starter)
            require_own_allocation(plan, allocation);
    }
    plan.hosts = filter_hosts(plan.hosts, options.include, options.exclude);

    AgentSpec& spec = plan.spec;
    std::vector<Host> others = keep_needed_hosts(options, plan);
    // Only now, since a site's list of all its hosts may have been narrowed to those of the job.
    if (lists_hosts(options)) allocation = choose_starter_for_list(options, context, plan);
    if (plan.starter == &ssh_starter) plan.ssh_arguments = find_ssh_arguments(options, context.environment);
    spec.shares_output = true;
    if (spec.job_id.empty()) spec.job_id = random_hex(8);
    if (allocation) {
        plan.allocated_nodes = allocation->hosts.size();
        plan.holds_own_node = allocation->holds_own_node;
        if (allocation->own_node)
            plan.own_host = allocation->hosts[static_cast<std::size_t>(*allocation->own_node)].name;
    }
    plan.candidates = plan.hosts;
    add_candidates(std::move(others), lists_hosts(options) ? allocation : std::nullopt, plan);
    settle_on_hosts(options, plan);
    return plan;
}

void move_to_hosts(const Options& options, std::vector<Host> hosts, Plan& plan) {
    AgentSpec& spec = plan.spec;
    plan.was_alone = plan.mode == Plan::Mode::alone;
    // A plan for this node alone has taken these from its host.
    plan.mode = Plan::Mode::fan_out;
    spec.node_rank = options.spec.node_rank;
    spec.ranks = options.spec.ranks;
    spec.gpu_share = options.spec.gpu_share;
    spec.recovery = options.spec.recovery;

    plan.hosts = std::move(hosts);
    spec.members = static_cast<int>(plan.hosts.size()) - spec.recovery.spares;
    settle_on_hosts(options, plan);
}

AgentSpec spec_for_node(const Plan& plan, int node) {
    AgentSpec spec = plan.spec;
    if (node < spec.members) spec.node_rank = node;
    spec.rendezvous.hosting = Rendezvous::Hosting::elsewhere;
    apply_host(plan.hosts.at(static_cast<std::size_t>(node)), plan.nproc_given, plan.slots_source, spec);
    if (plan.starter == &local_starter && plan.mode == Plan::Mode::fan_out && spec.gpu_share.positions.empty()) {
        spec.gpu_share = {node, static_cast<int>(plan.hosts.size())};
    }
    return spec;
}

StarterInput starter_input(const Plan& plan, const Options& options, const Environment& environment,
                           const std::filesystem::path& executable) {
    std::vector<std::string> arguments = options.launcher_arguments;
    extend(arguments, plan.ssh_arguments);
    // A list of hosts starts at once, as it does over ssh, whatever other steps the job has.
    const bool starts_at_once = (plan.listed && !options.launcher) || plan.beside_other_jobs;
    if (plan.starter == &srun_starter && starts_at_once) arguments.emplace_back("--overlap");
    return {.hosts = plan.hosts,
            .whole_allocation = plan.whole_allocation,
            .inside_task = plan.inside_task,
            .hosts_may_be_late = is_mpi_job_launcher(environment),
            .own_host = plan.own_host,
            .user_arguments = std::move(arguments),
            .environment = environment,
            .executable = options.agent_program.empty() ? executable : options.agent_program};
}

}  // namespace dlaunch
