#pragma once

// Everything that an agent is told. It travels from a launcher, so field order is wire format.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/node/gpu_share.hpp"
#include "common/etcd/etcd_url.hpp"
#include "common/net/address.hpp"
#include "common/protocol/greeting.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

struct Program {
    /// A `python_call` is a function of dlaunch.run. Its one argument is the socket at which ranks reach their caller.
    enum class Kind : int { any, module, executable, python_file, python_call };
    Kind kind = Kind::any;
    std::string name;
    std::vector<std::string> arguments;
    bool pass_local_rank = false;
};

/// How many ranks a node runs. All but `given` are for the node to work out.
struct RankCount {
    enum class Rule : int { given, gpus_else_one, gpus, cpus, gpus_else_cpus };
    Rule rule = Rule::gpus_else_one;
    int given = 1;
    /// Where a given count came from, if not from --nproc-per-node.
    std::string source;
};

/// The etcd of --rdzv-backend etcd, with what --rdzv-conf says of it.
struct EtcdPlace {
    std::vector<EtcdUrl> members;
    std::string prefix = "/torchelastic/p2p";
    /// For TLS. Each may be empty.
    std::string authority_file;
    std::string certificate_file;
    std::string key_file;
};

/// Where the job's daemon is, and whether this agent may be the one to embed it.
struct Rendezvous {
    enum class Hosting : int {
        alone,       ///< The job has one agent, and its daemon needs no port.
        elsewhere,   ///< Connect.
        if_local,    ///< Embed if the host is this one and the port is free.
        first_node,  ///< Embed, since the address may lead here through NAT or a name that does not resolve yet.
        here,        ///< Embed on the first of the ports that is free.
    };
    Hosting hosting = Hosting::alone;
    std::vector<std::string> hosts;
    std::vector<std::uint16_t> ports;
    /// Empty for links without a key.
    std::string secret;
    /// The scheduler's host for each node rank or task, if there is an allocation.
    std::vector<std::string> allocation;
    /// The daemon is in the agent of node rank 0, so that is who is missing while it cannot be reached.
    bool at_first_node = false;
    /// Standing daemons that take over from each other, if there are several. `hosts` and `ports` are the first's.
    std::vector<Endpoint> daemons;
    /// The peers settle there which of them embeds the daemon. `hosts` and `ports` are those of its first member.
    std::optional<EtcdPlace> etcd;
};

struct BindingPolicy {
    /// `whole_node` is for --per-node, whose one process deals the GPUs out itself.
    enum class Gpus : int { all, single, none, whole_node };
    enum class Cpus : int { node, socket, exclusive, core_complex };
    Gpus gpus = Gpus::all;
    int gpus_per_rank = 1;
    bool oversubscribe = false;
    std::optional<Cpus> cpus;
    /// Where a node has more GPUs than ranks, each gets an equal part of them.
    bool deals_all_gpus = false;
};

/// torchrun's choice of streams for each local rank: 1 is standard output, 2 standard error and 3 both.
struct StreamChoice {
    int of_all = 0;
    std::vector<int> by_local_rank;

    [[nodiscard]] int of(int local_rank) const {
        return local_rank < std::ssize(by_local_rank) ? by_local_rank[static_cast<std::size_t>(local_rank)] : of_all;
    }
};

struct OutputPolicy {
    bool label = false;
    std::string log_dir;
    StreamChoice redirects;
    StreamChoice tee;
    std::string prefix_template;
    /// Empty for all.
    std::vector<int> shown_local_ranks;
    std::vector<std::string> stdout_filters;
    std::vector<std::string> stderr_filters;
};

/// What --detach changes for the ranks.
struct Detachment {
    /// The host of the dlaunch that keeps the job's log, and lets dlaunchctl attach.
    std::string host;
    /// Each rank but the `stdin_rank` reads a terminal of its own.
    bool terminals = true;
    /// The rank whose standard output is that terminal too.
    std::optional<int> terminal_rank;
};

struct RankRange {
    int first = 0;
    int last = 0;
};

/// From --wrap and --wrap-ranks.
struct Wrapper {
    /// Empty for no wrapper.
    std::vector<std::string> words;
    /// Empty for all.
    std::vector<RankRange> ranks;

    [[nodiscard]] bool wraps_all() const { return !words.empty() && ranks.empty(); }
};

/// The protocols in which dlaunch answers MPI_Init.
enum class MpiChoice : int { automatic, pmix, pmi1, none };

enum class Framework : int { none, jax, tensorflow };

struct AgentSpec {  // NOLINT(*.Padding): the order is the wire's.

    std::string job_id;
    Rendezvous rendezvous;
    int members = 1;
    std::optional<int> node_rank;
    std::optional<Task> task;

    Program program;
    RankCount ranks;
    GpuShare gpu_share;
    std::string role = "default";
    /// NAME=VALUE, from --env and --env-file.
    std::vector<std::string> extra_environment;

    bool hosted_store = true;
    std::optional<std::uint16_t> master_port;
    /// The first node as the user named it, if they did.
    std::string master_name;
    /// Ranks see that name as MASTER_ADDR, as under torchrun's static rendezvous.
    bool master_named = false;
    std::string local_address;
    std::string network;
    std::vector<std::string> store_allow;

    int max_restarts = 0;
    Duration join_timeout = 10min;
    Duration heartbeat_timeout = 30s;
    Duration shutdown_timeout = 30s;
    /// -1 for --quiet, 1 for --verbose.
    int verbosity = 0;

    /// The scheduler's job that dlaunch runs in, if any.
    std::string scheduler_job;
    /// Give each rank the task variables that srun would have.
    bool slurm_variables = false;

    BindingPolicy binding;
    /// For a task: how many its node has.
    int tasks_here = 1;
    bool errors_are_fatal = true;

    Recovery recovery;
    /// Zero turns either off.
    Duration stall_warning = 60s;
    Duration hang_timeout{};
    OutputPolicy output;
    std::optional<int> stdin_rank = 0;
    /// Python modules.
    std::vector<std::string> preload;
    /// Those that --signals-to-handle names.
    std::vector<int> stop_signals;
    /// srun or mpirun merges this agent's output with the others'.
    bool shares_output = false;
    /// The features that the options in use need of the daemon, and of a launcher's agents.
    Features needs;
    /// As in a Join.
    std::string launch;
    bool job_has_begun = false;
    /// For a peer: why the other nodes may never come, if the way in which it was started suggests a reason.
    std::string start_advice;
    /// From --chdir, as it was typed: only a node can tell what ~ stands for.
    std::string directory;
    std::optional<Detachment> detached;
    /// The ranks' store takes only clients with a key.
    bool store_tls = false;
    /// What that key is derived from, unless the user has set one for PyTorch.
    std::string store_secret;
    /// Shell text, from each --setup.
    std::vector<std::string> setup;
    Wrapper wrapper;
    /// Python ranks get dlaunch's hook, and collectives are followed.
    bool watch = true;
    /// What the job is called in its claims of nodes and GPUs. Empty if it claims none.
    std::string claim_id;
    bool waits_for_gpus = false;
    MpiChoice mpi = MpiChoice::automatic;
    Framework framework = Framework::none;
    bool per_node = false;
    /// It was started with a flag of mpirun's, or as the launcher of an MPIJob, so its ranks may read mpirun's
    /// variables.
    bool in_mpiruns_place = false;
    /// NAME=VALUE, in a job with roles: where the other roles are, and the whole job's count of attempts.
    std::vector<std::string> role_variables;
    /// A service has no checkpoint to write, so its ranks ignore USR1 and USR2, whoever sends them.
    bool is_service = false;
};

}  // namespace dlaunch
