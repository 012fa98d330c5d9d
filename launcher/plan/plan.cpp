#include "launcher/plan/plan.hpp"

#include <algorithm>

#include "agent/node/gpus.hpp"
#include "common/failure.hpp"
#include "common/os/exec.hpp"
#include "common/os/random.hpp"
#include "common/protocol/greeting.hpp"
#include "launcher/hosts/host_filter.hpp"
#include "launcher/hosts/hostfile.hpp"
#include "launcher/plan/listed_hosts.hpp"
#include "launcher/plan/message_limits.hpp"
#include "launcher/plan/mpirun_variables.hpp"
#include "launcher/plan/total_ranks.hpp"
#include "rendezvousd/job/job_settings.hpp"

namespace dlaunch {
namespace {

bool asks_for_fan_out(const Options& options) { return lists_hosts(options) || options.launcher; }

bool asks_to_be_peer(const Options& options) {
    return options.node_rank || !options.master_addr.empty() || options.rdzv_endpoint ||
           (options.daemon && !options.spec.job_id.empty());
}

bool needs_other_nodes(const Options& options) {
    const Recovery& recovery = options.spec.recovery;
    return (options.nnodes > 1 && recovery.least_members != 1) || recovery.spares > 0;
}

void check_multiple(const AgentSpec& spec) {
    const Recovery& recovery = spec.recovery;
    const int least = recovery.elastic() ? recovery.least_members : spec.members;
    if (JobSize{least, spec.members, recovery.member_multiple}.usable(spec.members) > 0) return;
    reject_input("--node-multiple is {}, but the job can have only {}{} nodes; change one of the two",
                 recovery.member_multiple, least, least < spec.members ? fmt::format(" to {}", spec.members) : "");
}

void check_python_call(const Plan& plan) {
    const AgentSpec& spec = plan.spec;
    const bool is_one_of_several = plan.mode != Plan::Mode::fan_out && (spec.members > 1 || spec.recovery.spares > 0);
    if (spec.program.kind != Program::Kind::python_call || !is_one_of_several) return;
    reject_input(
        "dlaunch.run must start every node itself, to get all results, but this is one of several peers ({}); call it "
        "once, without srun, mpirun or the options of peers",
        plan.why);
}

/// Whether WORLD_SIZE only repeats the ranks of a one-machine command. A pod is also told which of several it is.
bool counts_own_ranks(std::int64_t world_size, const Options& options, const Environment& environment) {
    for (const char* place : {"RANK", "NODE_RANK", "GROUP_RANK", "JOB_COMPLETION_INDEX"}) {
        if (lookup(environment, place)) return false;
    }
    const AgentSpec& spec = options.spec;
    if (options.node_rank && !options.nnodes) return false;
    if (options.total_ranks) return options.total_ranks == world_size;
    if (const auto ranks = fixed_count(spec.ranks)) return *ranks == world_size;
    return spec.ranks.rule != RankCount::Rule::cpus &&
           std::ssize(find_grant(environment, {}).gpus) / spec.binding.gpus_per_rank == world_size;
}

std::string_view fan_out_option(const Options& options) {
    if (!lists_hosts(options)) return "--launcher";
    return options.hostfile.empty() ? "--hosts" : "--hostfile";
}

/// A fan-out by each of several tasks would run the whole job once for each.
Plan plan_fan_out_once(const Options& options, const LaunchContext& context,
                       std::optional<int> default_slots = std::nullopt) {
    if (options.launcher == local_starter.name) return plan_fan_out(options, context);
    const bool nested = is_nested(context.environment);
    const auto tasks = nested ? std::nullopt : find_tasks(context);
    // The first task goes ahead, since it cannot tell whether a script has left dlaunch to it alone.
    if (tasks && tasks->size != 1 && tasks->rank != 0) {
        reject_input(
            "each of the tasks that {1} started ({2}) would start the whole job, so only the first does. Use one of:\n"
            "  dlaunch {0} ... PROGRAM    once, without {1}\n  {1} dlaunch PROGRAM    without {0}; the tasks are the "
            "job",
            fan_out_option(options), tasks->scheduler->task_command, tasks->evidence);
    }
    Plan plan = plan_fan_out(options, context, default_slots);
    plan.inside_task = nested || tasks;
    const bool may_repeat = plan.mode == Plan::Mode::fan_out && !plan.inside_task;
    if (const auto task = may_repeat ? find_later_task(plan.starter, context.environment) : std::nullopt) {
        reject_input(
            "each of the tasks that {0} started ({1}) would start the whole job, so only the first does; leave {0} "
            "out, or give each task --nnodes, --node-rank and --master-addr",
            task->command, task->evidence);
    }
    return plan;
}

/// A fan-out to hosts that no flag names: those of mpirun's default hostfile, or else those of the allocation.
Plan plan_unlisted_fan_out(const Options& options, const LaunchContext& context) {
    const Environment& environment = context.environment;
    const auto file = stands_in_for_mpirun(options, environment) ? find_default_hostfile(environment) : std::nullopt;
    if (!file) return plan_fan_out_once(options, context);
    if (!is_file(file->value)) {
        reject_input("{} names {}, which is not a file; unset it, or choose the hosts with -H or --standalone",
                     file->origin, quote(file->value));
    }
    Options with_file = options;
    with_file.hostfile = file->value;
    Plan plan = plan_fan_out_once(with_file, context, find_default_slots(environment));
    plan.why = fmt::format("{} names mpirun's hostfile", file->origin);
    return plan;
}

/// What is left when nothing else says where to run.
Plan plan_without_hosts(const Options& options, const LaunchContext& context) {
    refuse_to_train_alone(options, context.environment);
    Plan plan = plan_alone(options, context, "there is no host list, no peer option and no scheduler");
    if (const auto variable = find_hostfile_variable(context.environment)) {
        plan.warnings.push_back(fmt::format(
            "{} counts only with a flag of mpirun's, so this node runs alone; add -n, --hostfile or --standalone",
            *variable));
    }
    return plan;
}

Plan follow_rules(const Options& options, const LaunchContext& context, const ConsultTasks& consult) {
    if (options.standalone) {
        if (needs_other_nodes(options))
            reject_input("--standalone means this node only, but --nnodes or --spares asks for more; leave one out");
        return plan_alone(options, context, "--standalone was given");
    }
    if (!options.nnodes && options.node_rank.value_or(0) == 0 && !asks_for_fan_out(options) &&
        names_loopback(options.rdzv_endpoint ? options.rdzv_endpoint->host : options.master_addr)) {
        return plan_alone(options, context, "the endpoint is a loopback address, and --nnodes was not given");
    }
    if (lists_hosts(options) || options.launcher == local_starter.name) return plan_fan_out_once(options, context);
    if (options.launcher) return plan_unlisted_fan_out(options, context);
    if (asks_to_be_peer(options)) return plan_peer(options, context, consult);
    if (is_nested(context.environment)) return plan_alone(options, context, "this is inside a rank of another dlaunch");
    if (find_tasks(context)) return plan_peer(options, context, consult);
    const bool has_default_hostfile =
        stands_in_for_mpirun(options, context.environment) && find_hostfile_variable(context.environment);
    if (has_default_hostfile || find_allocation(context)) return plan_unlisted_fan_out(options, context);
    return plan_without_hosts(options, context);
}

void add_warnings(const Options& options, const LaunchContext& context, Plan& plan) {
    if (plan.mode == Plan::Mode::fan_out &&
        (options.node_rank || !options.master_addr.empty() || options.rdzv_endpoint)) {
        plan.warnings.emplace_back(
            "dlaunch starts the other nodes itself, so it ignores --node-rank, --master-addr and --rdzv-endpoint");
    }
    const auto has_port_for_slots = [&](const Host& host) {
        return host.slots > 1024 && !options.nproc_given && !options.total_ranks;
    };
    if (const auto host = std::ranges::find_if(plan.hosts, has_port_for_slots); host != plan.hosts.end())
        plan.warnings.push_back(fmt::format("{} gets {} ranks; {}", host->name, host->slots.value_or(0), port_advice));
    const auto passes_gpus = [](const std::string& assignment) {
        return assignment.starts_with("CUDA_VISIBLE_DEVICES=");
    };
    if (plan.mode == Plan::Mode::fan_out && plan.starter == &ssh_starter &&
        lookup(context.environment, "CUDA_VISIBLE_DEVICES") &&
        std::ranges::none_of(plan.spec.extra_environment, passes_gpus)) {
        plan.warnings.emplace_back(
            "CUDA_VISIBLE_DEVICES is about this host, and nodes reached by ssh use every GPU that they see; to "
            "restrict them, add -x CUDA_VISIBLE_DEVICES or use --include");
    }
    if (plan.source == "local" && !options.standalone && !options.launcher && !asks_to_be_peer(options) &&
        !is_nested(context.environment) && lookup(context.environment, "FLUX_ENCLOSING_ID")) {
        plan.warnings.emplace_back(
            "this is a Flux job, but `flux getattr` does not work here to list its nodes, so only this one is used; "
            "put flux in PATH, start dlaunch with flux run, or add --standalone");
    }
    if (plan.mode == Plan::Mode::alone && context.lost_slurm_variables && !options.standalone &&
        !is_nested(context.environment)) {
        plan.warnings.emplace_back(
            "srun started this container, but --cleanenv or --containall has dropped Slurm's variables, so each task "
            "runs a job of its own; use --contain instead, or add --standalone if that is meant");
    }
    const bool stays_here = plan.mode == Plan::Mode::alone || options.launcher == local_starter.name;
    if (stays_here && !options.standalone && !is_nested(context.environment)) {
        if (const auto tasks = find_tasks(context); tasks && tasks->size > 1 && tasks->rank == 0) {
            plan.warnings.push_back(
                fmt::format("each of the {} tasks runs a job of its own; for one job, leave out {}", tasks->size,
                            options.launcher ? "--launcher local" : "--nnodes 1 and a loopback endpoint"));
        }
    }
}

}  // namespace

bool is_nested(const Environment& environment) {
    return lookup(environment, "DLAUNCH_JOB_ID") &&
           lookup(environment, "DLAUNCH_SCHEDULER_JOB").value_or("") == scheduler_job(environment);
}

bool speaks_for_tasks(const AgentSpec& spec) {
    return !spec.shares_output || (spec.task ? spec.task->rank : spec.node_rank.value_or(0)) == 0;
}

Plan make_plan(const Options& options, const LaunchContext& context, const ConsultTasks& consult) {
    Plan plan = follow_rules(options, context, consult);
    plan.spec.scheduler_job = scheduler_job(context.environment);
    plan.spec.in_mpiruns_place = stands_in_for_mpirun(options, context.environment);
    check_multiple(plan.spec);
    check_message_limits(plan);
    check_python_call(plan);
    if (speaks_for_tasks(plan.spec)) extend(plan.warnings, options.warnings);
    add_warnings(options, context, plan);
    return plan;
}

Plan plan_alone(const Options& options, const LaunchContext& context, std::string why) {
    if (needs_other_nodes(options)) {
        reject_input(
            "{}, but nothing says where the other nodes are. Use one of:\n  --hosts a,b or --hostfile FILE       start "
            "them over ssh\n  --launcher local                     run them all on this machine\n  --node-rank N "
            "--master-addr HOST     with one dlaunch on each node\n  --rdzv-endpoint HOST --rdzv-id ID    likewise, "
            "with nodes in the order of their names\n  --daemon HOST --rdzv-id ID           likewise, meeting at a "
            "standing rendezvousd\nor run dlaunch inside a Slurm, Flux, PBS, LSF or Grid Engine job, or under mpirun",
            options.nnodes > 1 ? fmt::format("--nnodes {}", options.nnodes.value_or(1)) : "--spares");
    }
    Plan plan{.source = "local", .why = std::move(why), .spec = options.spec};
    AgentSpec& spec = plan.spec;
    spec.recovery.least_members = 0;
    Host host{.name = "localhost"};
    if (!options.include.empty() || !options.exclude.empty()) {
        // DeepSpeed's way to choose GPUs on one machine: --include localhost:0,2.
        host = filter_hosts({host}, options.include, options.exclude).front();
    }
    if (options.total_ranks) {
        std::vector hosts{host};
        spec.members = deal_to_hosts(options, hosts, plan.warnings);
        apply_host(hosts.front(), false, "-n", spec);
    } else {
        apply_host(host, options.nproc_given, "--include", spec);
    }
    plan.nodes = {{context.host, fixed_count(spec.ranks)}};
    if (spec.job_id.empty()) spec.job_id = random_hex(8);
    spec.master_name = named_first_node(options);
    if (!options.standalone) use_standing_daemon(options, spec);
    return plan;
}

void apply_host(const Host& host, bool nproc_given, std::string_view source, AgentSpec& spec) {
    if (host.slots && !nproc_given) spec.ranks = {RankCount::Rule::given, *host.slots, fmt::format("from {}", source)};
    spec.gpu_share.positions = host.gpus;
}

std::optional<int> fixed_count(const RankCount& count) {
    return count.rule == RankCount::Rule::given ? std::optional{count.given} : std::nullopt;
}

std::string named_first_node(const Options& options) {
    if (options.etcd && options.rdzv_endpoint) return {};
    return options.rdzv_endpoint ? options.rdzv_endpoint->host : options.master_addr;
}

bool use_standing_daemon(const Options& options, AgentSpec& spec) {
    if (!options.daemon) return false;
    spec.rendezvous.hosting = Rendezvous::Hosting::elsewhere;
    spec.rendezvous.hosts = {options.daemon->front().host};
    spec.rendezvous.ports = {options.daemon->front().port.value_or(default_daemon_port)};
    if (options.daemon->size() > 1) spec.rendezvous.daemons = *options.daemon;
    return true;
}

void refuse_to_train_alone(const Options& options, const Environment& environment) {
    const auto world_size = parse_integer(lookup(environment, "WORLD_SIZE").value_or(""));
    if (!world_size || *world_size <= 1 || counts_own_ranks(*world_size, options, environment)) return;
    reject_input(
        "WORLD_SIZE is {}, so this looks like one of several nodes, but nothing says how to meet the others.\nIf it "
        "counts nodes, use: --nnodes $WORLD_SIZE --node-rank $RANK --master-addr $MASTER_ADDR --master-port "
        "$MASTER_PORT\nTo run on this node alone, use: --standalone",
        *world_size);
}

}  // namespace dlaunch
