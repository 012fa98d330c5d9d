#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/options/options.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {

struct PlannedNode {
    /// The name, which is empty for a peer that has yet to introduce itself.
    std::string host;
    /// The number of ranks, unless only the node can tell.
    std::optional<int> ranks;
};

/// How a job will start, and why.
struct Plan {
    enum class Mode { alone, fan_out, peer };
    Mode mode = Mode::alone;
    /// One word for where the nodes came from, and a sentence.
    std::string source;
    std::string why;
    std::vector<PlannedNode> nodes;
    /// Warnings about what the user may not expect.
    std::vector<std::string> warnings;

    /// The spec of this process's agent. In a fan-out, it is what all agents share.
    AgentSpec spec;

    // For a fan-out.
    /// --nproc-per-node beats the hosts' slots.
    bool nproc_given = false;
    /// The hosts come from a list or a hostfile, and not from a scheduler.
    bool listed = false;
    /// What gave the hosts their slots.
    std::string_view slots_source = "the host list";
    /// What mpirun would have given to ssh.
    std::vector<std::string> ssh_arguments;
    const Starter* starter = &local_starter;
    /// Why ssh stands in for the scheduler's starter, if it does. It is said when ssh fails.
    std::string missing_starter;
    std::vector<Host> hosts;
    /// The hosts, and after them the others that could take their place if they are busy.
    std::vector<Host> candidates;
    /// How many nodes the allocation has, if the hosts are among them.
    std::size_t allocated_nodes = 0;
    bool whole_allocation = false;
    /// This process has all that the job holds on `own_host`, so a job on that node alone needs no starter.
    bool holds_own_node = false;
    /// Another dlaunch runs on some of the hosts, and the agents are to run beside its own.
    bool beside_other_jobs = false;
    /// It would have run in this process, had this node been free.
    bool was_alone = false;
    /// dlaunch chose the spec's `master_port`, and not the user, so no firewall expects the launcher beside it.
    bool chose_master_port = false;
    /// A host that the job has left to others, and that is not known to lack GPUs.
    std::string left_gpu_host;
    /// The launcher is itself one of the scheduler's tasks, or a rank of another dlaunch.
    bool inside_task = false;
    /// The scheduler's name for this host.
    std::string own_host;
};

/// Has the tasks of an mpirun tell each other what their variables do not. A dry run passes none.
using ConsultTasks = std::function<void(TaskGroup&)>;

/// Applies the rules in docs/starting.md: the first that matches decides. Contacts no host. Throws a Failure.
[[nodiscard]] Plan make_plan(const Options& options, const LaunchContext& context, const ConsultTasks& consult);

/// Whether this process is inside a rank of another dlaunch, and in no other job of the scheduler's than that.
[[nodiscard]] bool is_nested(const Environment& environment);

/// Tasks that share an output have the same options, so the first speaks for all.
[[nodiscard]] bool speaks_for_tasks(const AgentSpec& spec);

/// What the agent of one host of a fan-out is told.
[[nodiscard]] AgentSpec spec_for_node(const Plan& plan, int node);

/// What the plan's starter makes its commands from, but for the ticket file.
[[nodiscard]] StarterInput starter_input(const Plan& plan, const Options& options, const Environment& environment,
                                         const std::filesystem::path& executable);

// The planner for each way to start.
[[nodiscard]] Plan plan_alone(const Options& options, const LaunchContext& context, std::string why);
/// `default_slots` are for the listed hosts that have none.
[[nodiscard]] Plan plan_fan_out(const Options& options, const LaunchContext& context,
                                std::optional<int> default_slots = std::nullopt);
[[nodiscard]] Plan plan_peer(const Options& options, const LaunchContext& context, const ConsultTasks& consult);

/// Puts a plan of `plan_fan_out` on others of its candidates. An elastic job may get fewer than it had.
void move_to_hosts(const Options& options, std::vector<Host> hosts, Plan& plan);

/// Gives a spec the host's slots and GPUs. `source` says where those came from.
void apply_host(const Host& host, bool nproc_given, std::string_view source, AgentSpec& spec);

/// The number of ranks on every node, if the options fix it.
[[nodiscard]] std::optional<int> fixed_count(const RankCount& count);

/// The node at which the options have peers meet. Empty if they name none.
[[nodiscard]] std::string named_first_node(const Options& options);

/// Points a spec at the standing daemon, if one was named.
bool use_standing_daemon(const Options& options, AgentSpec& spec);

/// Throws if the environment says that this process is one of many, which the plan does not know how to reach.
void refuse_to_train_alone(const Options& options, const Environment& environment);

}  // namespace dlaunch
