#include <algorithm>

#include "agent/rendezvous/etcd_meeting.hpp"
#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "common/protocol/greeting.hpp"
#include "launcher/plan/plan.hpp"
#include "launcher/plan/total_ranks.hpp"

namespace dlaunch {
namespace {

using enum Rendezvous::Hosting;

constexpr std::uint16_t default_master_port = 29500;

/// Ports that every task derives alike from the job's id. The first task takes the first that is free, and the
/// others know it by the id in its greeting. They lie below the range of outgoing connections.
std::vector<std::uint16_t> ports_for(const std::string& job_id) {
    constexpr std::uint32_t first_port = 20000;
    constexpr std::uint32_t span = 7000;
    constexpr std::uint32_t choices = 6;
    const std::uint32_t hash = stable_hash(job_id);
    std::vector<std::uint16_t> ports;
    ports.reserve(choices);
    for (std::uint32_t choice = 0; choice < choices; ++choice) {
        ports.push_back(static_cast<std::uint16_t>(first_port + (hash % span + choice * 1013) % span));
    }
    return ports;
}

/// The command that starts this many tasks on each node, for advice.
std::string task_example(const Scheduler& scheduler, int per_node) {
    if (!scheduler.tasks_per_node_option.empty())
        return fmt::format("{} {}={}", scheduler.task_command, scheduler.tasks_per_node_option, per_node);
    return fmt::format("{} ({} per node)", scheduler.task_command,
                       per_node == 1 ? "one task" : count_of(per_node, "task"));
}

/// A batch script runs once, on one node, so a peer that it starts directly may be the only one.
std::string advise_on_script(const Allocation& allocation) {
    if (allocation.hosts.size() == 1)
        return fmt::format("the scheduler gave this job only {}; ask it for more nodes", allocation.hosts.front().name);
    const std::string_view command = allocation.scheduler->task_command;
    return fmt::format(
        "a job's script runs on one node only; {}leave out --node-rank, --master-addr and --rdzv-endpoint, and dlaunch "
        "starts the other nodes itself",
        command.empty() ? "" : fmt::format("put {} before dlaunch; or ", command));
}

/// Plans the part of one dlaunch among several that somebody else has started.
class PeerPlanner {
public:
    PeerPlanner(const Options& options, const LaunchContext& context)
        : options_{options},
          context_{context},
          plan_{.mode = Plan::Mode::peer, .spec = options.spec},
          spec_{plan_.spec} {}

    Plan plan(const ConsultTasks& consult) {
        if (!options_.include.empty() || !options_.exclude.empty()) {
            reject_input(
                "--include and --exclude choose among hosts that dlaunch starts itself; here, set "
                "CUDA_VISIBLE_DEVICES");
        }
        if (!options_.c10d) spec_.node_rank = options_.node_rank;
        auto tasks = find_tasks(context_);
        if (tasks && tasks->needs_exchange && tasks->size != 1 && consult) consult(*tasks);
        spec_.shares_output = tasks && tasks->size > 1;
        if (tasks && is_the_job(*tasks)) {
            take_from_tasks(*tasks);
        } else {
            take_from_flags();
            if (!options_.daemon) spec_.start_advice = advise_on_start(tasks);
        }
        if (tasks) warn_of_node_failure(*tasks);
        if (tasks) warn_of_shared_node_rank(*tasks);
        if (tasks && tasks->rank == 0 && spec_.max_restarts > 0 && !tasks->restart_warning.empty())
            plan_.warnings.push_back("--max-restarts may not help: " + tasks->restart_warning);
        if (spec_.node_rank.value_or(0) >= spec_.members) {
            reject_input("--node-rank is {}, but the job has {} and they count from 0; give the right --nnodes",
                         spec_.node_rank.value_or(0), count_of(spec_.members, "node"));
        }
        if (options_.total_ranks) deal_to_peer(options_, plan_);
        if (is_only_agent() && spec_.job_id.empty()) spec_.job_id = random_hex(8);
        choose_rendezvous(static_cast<bool>(consult));
        return std::move(plan_);
    }

private:
    [[nodiscard]] bool names_rendezvous() const {
        return options_.daemon || options_.rdzv_endpoint || !options_.master_addr.empty();
    }

    /// Whether the tasks are the whole job.
    /// Several runs of srun may make up one job, each of which then knows only its own part.
    [[nodiscard]] bool is_the_job(const TaskGroup& tasks) const {
        if (tasks.size == 0 && !options_.nnodes) {
            reject_input("this is a task ({}) whose variables do not give the job's size; add --nnodes",
                         tasks.evidence);
        }
        const int nodes = tasks.crowded ? static_cast<int>(tasks.hosts.size()) : tasks.size;
        const Recovery& recovery = spec_.recovery;
        if (tasks.crowded && recovery.expects_losses()) {
            reject_input(
                "--spares and --nnodes MIN:MAX need one dlaunch per node, but this is one of several tasks on one "
                "({}); start one task per node",
                tasks.evidence);
        }
        if (!options_.nnodes || *options_.nnodes + recovery.spares == nodes || nodes == 0) return true;
        // One torchrun for each task calls each a node. With several ranks each, that is what they are here too.
        if (tasks.crowded && options_.nnodes == tasks.size) return spec_.ranks.given == 1 || !names_rendezvous();
        if (!tasks.crowded && (names_rendezvous() || options_.node_rank || options_.nnodes == 1)) return false;
        // The tasks that are left over are spares.
        if (!tasks.crowded &&
            nodes >= (recovery.elastic() ? recovery.least_members : *options_.nnodes) + recovery.spares)
            return true;
        reject_input("--nnodes is {}{}, but this is one of {} on {} ({}); leave --nnodes out, or start as many nodes",
                     *options_.nnodes, recovery.spares > 0 ? " beside the spares" : "", count_of(tasks.size, "task"),
                     count_of(nodes, "node"), tasks.evidence);
    }

    /// What may keep away the other nodes of a job that only the flags describe.
    [[nodiscard]] std::string advise_on_start(const std::optional<TaskGroup>& tasks) const {
        if (!tasks) {
            const auto allocation = find_allocation(context_);
            return allocation ? advise_on_script(*allocation) : "";
        }
        if (tasks->size >= spec_.members) return {};
        return fmt::format(
            "this {0} started only {1} of the {2} nodes; the others must run at the same time, so end each {0} with &, "
            "or start all nodes with one",
            tasks->scheduler->task_command, tasks->size, spec_.members);
    }

    void take_from_tasks(const TaskGroup& tasks) {
        plan_.source = tasks.scheduler->name;
        plan_.why = fmt::format("this is a task that was started with the others ({})", tasks.evidence);
        spec_.members =
            tasks.size > 0 ? tasks.size : options_.nnodes.value_or(1) * (tasks.crowded ? tasks.tasks_here : 1);
        const int agents = spec_.members;
        if (!tasks.crowded && tasks.size > 0) set_spares_aside(agents);
        if (spec_.job_id.empty()) spec_.job_id = tasks.job_id;
        spec_.start_advice = tasks.twin_warning;
        if (!tasks.twin_warning.empty()) plan_.warnings.push_back(tasks.twin_warning);
        spec_.rendezvous.secret = tasks.secret;
        spec_.rendezvous.allocation = tasks.hosts;
        first_node_at_ = tasks.first_task_at;
        from_scheduler_ = true;
        exchange_error_ = tasks.exchange_error;

        if (tasks.crowded) {
            refuse_several_ranks(tasks);
            spec_.task = Task{tasks.rank, tasks.local_rank};
            spec_.tasks_here = tasks.tasks_here;
            spec_.node_rank = tasks.node;
            spec_.ranks = {RankCount::Rule::given, 1};
        } else if (!spec_.node_rank && tasks.rank < spec_.members) {
            // With one task on each node, a task's rank is its node's: mpirun and srun can both reorder them.
            spec_.node_rank = tasks.rank;
        }
        const int nodes = tasks.hosts.empty() ? agents / (tasks.crowded ? tasks.tasks_here : 1)
                                              : static_cast<int>(tasks.hosts.size());
        list_nodes(std::max(nodes, 1), tasks.hosts, tasks.node ? tasks.node : spec_.node_rank);
        for (std::size_t node = 0; node < plan_.nodes.size() && tasks.crowded; ++node) {
            plan_.nodes[node].ranks =
                node < tasks.tasks_per_node.size() ? tasks.tasks_per_node[node] : tasks.tasks_here;
        }
    }

    /// Has the first task warn if the job is meant to outlive a node, and the scheduler may not let it.
    void warn_of_node_failure(const TaskGroup& tasks) {
        if (!spec_.recovery.expects_losses() || tasks.node_failure_warning.empty() || tasks.one_host || tasks.rank != 0)
            return;
        plan_.warnings.push_back(fmt::format("{} may not help: {}",
                                             spec_.recovery.elastic() ? "--nnodes MIN:MAX" : "spares",
                                             tasks.node_failure_warning));
    }

    /// In `srun dlaunch --node-rank $SLURM_NODEID`, the script expands the variable, so every task gets 0.
    void warn_of_shared_node_rank(const TaskGroup& tasks) {
        if (!from_scheduler_ || tasks.crowded || tasks.rank != 1 || spec_.node_rank != 0) return;
        plan_.warnings.push_back(fmt::format(
            "--node-rank is 0 in the second task; if it is in all, its variable was expanded before {} started them. "
            "Leave --node-rank out",
            tasks.scheduler->task_command));
    }

    void set_spares_aside(int agents) {
        Recovery& recovery = spec_.recovery;
        if (recovery.spares >= agents)
            reject_input("--spares is {}, which leaves none of the {} to run the job", recovery.spares,
                         count_of(agents, "node"));
        spec_.members = std::min(options_.nnodes.value_or(agents), agents - recovery.spares);
        recovery.spares = agents - spec_.members;
    }

    [[nodiscard]] bool is_only_agent() const { return spec_.members == 1 && !spec_.recovery.expects_losses(); }

    void refuse_several_ranks(const TaskGroup& tasks) const {
        if (spec_.ranks.given == 1 && !options_.per_node) return;
        const int count = spec_.ranks.given > 1 ? spec_.ranks.given : 8;
        reject_input(
            "{} needs one dlaunch per node, but {} started several on one. Use one of:\n  {} dlaunch --nproc-per-node "
            "{} PROGRAM    dlaunch starts the ranks\n  {} dlaunch PROGRAM                       each task is one rank",
            options_.per_node ? "--per-node" : fmt::format("--nproc-per-node {}", count), tasks.scheduler->task_command,
            task_example(*tasks.scheduler, 1), count, task_example(*tasks.scheduler, count));
    }

    void take_from_flags() {
        plan_.source = options_.daemon ? "daemon" : "flags";
        plan_.why =
            "--node-rank, --master-addr, --rdzv-endpoint or --daemon with --rdzv-id was given, as a flag or a variable";
        spec_.members = options_.nnodes.value_or(1);
        const auto allocation = find_allocation(context_);
        if (!allocation ||
            (options_.nnodes && *options_.nnodes + spec_.recovery.spares != std::ssize(allocation->hosts))) {
            if (!options_.nnodes && options_.node_rank.value_or(0) == 0 &&
                !lookup(context_.environment, "DLAUNCH_JOB_ID")) {
                refuse_to_train_alone(options_, context_.environment);
            }
            list_nodes(spec_.members, {}, spec_.node_rank);
            return;
        }
        // The allocation gives the size and the first node. It does not say which command runs where.
        set_spares_aside(static_cast<int>(allocation->hosts.size()));
        first_node_at_ = {allocation->hosts.front().name};
        spec_.rendezvous.allocation = names_of(allocation->hosts);
        list_nodes(spec_.members + spec_.recovery.spares, spec_.rendezvous.allocation, allocation->own_node);
    }

    void list_nodes(int count, const std::vector<std::string>& hosts, std::optional<int> own) {
        for (int node = 0; node < count; ++node) {
            const auto index = static_cast<std::size_t>(node);
            const std::string unlisted = node == own.value_or(0) ? context_.host : "";
            plan_.nodes.push_back({index < hosts.size() ? hosts[index] : unlisted, fixed_count(spec_.ranks)});
        }
    }

    void choose_rendezvous(bool for_real) {
        Rendezvous& rendezvous = spec_.rendezvous;
        spec_.master_name = named_first_node(options_);
        if (use_standing_daemon(options_, spec_)) {
            rendezvous.secret.clear();
            if (spec_.job_id.empty())
                reject_input("--daemon serves many jobs, so this one needs an --rdzv-id, the same on every node");
        } else if (is_only_agent()) {
            plan_.mode = Plan::Mode::alone;
        } else if (options_.rdzv_endpoint && options_.etcd) {
            meet_through_etcd(*options_.etcd, for_real);
        } else if (options_.rdzv_endpoint) {
            meet_at_endpoint(*options_.rdzv_endpoint);
        } else if (from_scheduler_ && options_.master_addr.empty()) {
            meet_at_first_task(for_real);
        } else {
            meet_at_master();
        }
        const bool network_chosen = !spec_.network.empty() || !spec_.local_address.empty();
        spec_.master_named = !options_.daemon && !options_.c10d && !spec_.master_name.empty() && !network_chosen;
    }

    [[nodiscard]] std::optional<int> own_place() const { return spec_.task ? spec_.task->rank : spec_.node_rank; }

    /// The daemon's port. With --store rank0 the port that the user named belongs to the program.
    [[nodiscard]] std::uint16_t daemon_port_for(std::uint16_t master_port) const {
        return static_cast<std::uint16_t>(master_port + (spec_.hosted_store ? 0 : 1));
    }

    void meet_at_endpoint(const Endpoint& endpoint) {
        const std::uint16_t port = endpoint.port.value_or(
            options_.c10d ? default_daemon_port : spec_.master_port.value_or(default_daemon_port));
        if (port == 0)
            reject_input("--rdzv-endpoint has port 0, where the other nodes cannot find this one; name a port");
        // Any peer on that host may come to hold the endpoint's port, so the store cannot count on it.
        if (spec_.master_port == port) spec_.master_port.reset();
        spec_.rendezvous.hosting =
            !options_.c10d && options_.node_rank == 0 && own_place() == 0 ? first_node : if_local;
        if (options_.is_host) spec_.rendezvous.hosting = *options_.is_host ? first_node : elsewhere;
        spec_.rendezvous.hosts = {endpoint.host};
        spec_.rendezvous.ports = {port};
        spec_.rendezvous.at_first_node = !options_.c10d && options_.node_rank;
    }

    void meet_through_etcd(const EtcdPlace& place, bool for_real) {
        // Tasks know their first, but a peer that comes later in place of a lost one would know only etcd.
        if (from_scheduler_ && !first_node_at_.empty() && !spec_.recovery.expects_losses()) {
            plan_.why += "; the tasks know where to meet, and need no etcd";
            meet_at_first_task(for_real);
            return;
        }
        if (for_real) check_etcd_files(place);
        if (spec_.job_id.empty()) {
            plan_.warnings.emplace_back(
                "all peers without an --rdzv-id that meet at this etcd are taken for one job; give this one an id");
        }
        spec_.rendezvous.hosting = elsewhere;
        spec_.rendezvous.hosts = {place.members.front().host};
        spec_.rendezvous.ports = {place.members.front().port};
        spec_.rendezvous.etcd = place;
    }

    void meet_at_master() {
        if (spec_.master_name.empty())
            spec_.master_name = first_node_at_.empty() ? Address::loopback().text() : first_node_at_.front();
        if (!spec_.hosted_store && !spec_.master_port) spec_.master_port = default_master_port;
        // Unless that host is known to be the first node, one peer there embeds the daemon whatever its rank.
        const bool by_rank =
            own_place() && (options_.node_rank || !from_scheduler_ || is_first_host(spec_.master_name));
        const bool may_embed = by_rank ? own_place() == 0 : !spec_.task || spec_.task->local_rank.value_or(0) == 0;
        const Rendezvous::Hosting embedding = by_rank ? first_node : if_local;
        spec_.rendezvous.hosting = may_embed ? embedding : elsewhere;
        spec_.rendezvous.hosts = {spec_.master_name};
        spec_.rendezvous.ports = {daemon_port_for(spec_.master_port.value_or(default_master_port))};
        spec_.rendezvous.at_first_node = by_rank;
    }

    [[nodiscard]] bool is_first_host(const std::string& name) const {
        return !first_node_at_.empty() && is_same_host(name, first_node_at_.front());
    }

    /// Tasks on every node of an allocation begin on its first, unless their starter was told otherwise.
    void look_for_first_task_in_allocation() {
        const auto allocation = find_usable_allocation(context_);
        if (!allocation || allocation->hosts.size() != plan_.nodes.size()) return;
        if (own_place() == 0 && allocation->own_node != 0) return;
        spec_.rendezvous.allocation = names_of(allocation->hosts);
        first_node_at_ = {allocation->hosts.front().name};
    }

    void meet_at_first_task(bool for_real) {
        if (first_node_at_.empty() && for_real) look_for_first_task_in_allocation();
        if (first_node_at_.empty() && for_real) {
            reject_input(
                "the task on {} cannot tell where the first one is{}; add --master-addr HOST, or run dlaunch once, "
                "outside the command that starts tasks",
                context_.host, exchange_error_.empty() ? "" : fmt::format(" ({})", exchange_error_));
        }
        spec_.rendezvous.hosting = own_place() == 0 ? here : elsewhere;
        spec_.rendezvous.hosts = first_node_at_;
        spec_.rendezvous.ports =
            spec_.master_port ? std::vector{daemon_port_for(*spec_.master_port)} : ports_for(spec_.job_id);
        spec_.rendezvous.at_first_node = true;
    }

    const Options& options_;
    const LaunchContext& context_;
    Plan plan_;
    AgentSpec& spec_;
    std::vector<std::string> first_node_at_;
    std::string exchange_error_;
    bool from_scheduler_ = false;
};

}  // namespace

Plan plan_peer(const Options& options, const LaunchContext& context, const ConsultTasks& consult) {
    return PeerPlanner{options, context}.plan(consult);
}

}  // namespace dlaunch
