#include "launcher/option_table.hpp"

#include <algorithm>
#include <array>

#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr bool torchrun = true;

// clang-format off
constexpr auto table = std::to_array<OptionInfo>({
    {"nnodes", "N", "nodes in the job (the whole allocation or host list)", 0, torchrun, "Size and hosts"},
    {"nproc-per-node", "N", "ranks on each node, or gpu, cpu or auto (one per GPU, else 1)", 0, torchrun},
    {"hostfile", "FILE", "hosts to start agents on, one per line"},
    {"hosts", "LIST", "the same inline: a:8,b:8 or gpu[01-16]"},
    {"include", "LIST", "use only these hosts and GPUs: a@b:0,2"},
    {"exclude", "LIST", "leave these hosts and GPUs out"},
    {"launcher", "HOW", "auto, local, ssh, srun, pbsdsh, blaunch or qrsh"},
    {"launcher-arg", "ARG", "pass ARG to that starter; repeatable"},
    {"standalone", "", "this node only, whatever the scheduler says", 0, torchrun},
    {"dry-run", "", "print the plan and why, and start nothing; --dry-run=json for scripts"},

    {"module", "", "PROGRAM is a Python module", 'm', torchrun, "The program"},
    {"no-python", "", "PROGRAM is an executable, whatever its name", 0, torchrun},
    {"env", "NAME[=VALUE]", "set a variable for the ranks; repeatable", 'x'},
    {"env-file", "FILE", "the same, one per line"},
    {"store", "hosted|rank0", "rank0 leaves MASTER_PORT free for the program's own rendezvous"},
    {"per-node", "", "one process per node, which starts its own workers"},
    {"pass-local-rank", "", "add --local_rank=N to the arguments"},
    {"role", "NAME", "the ranks' ROLE_NAME (default)", 0, torchrun},

    {"gpu-bind", "all|single|none", "the GPUs that a rank sees: the node's (all), or its own; none for CPU jobs", 0, false, "GPUs and checks"},
    {"virtual-local-rank", "", "the same as --gpu-bind single", 0, torchrun},
    {"gpus-per-rank", "N", "GPUs for each rank (1)"},
    {"oversubscribe", "", "let ranks share a GPU"},
    {"numa-binding", "MODE", "bind ranks near their GPUs: node, socket, exclusive or core-complex"},
    {"no-checks", "", "turn the errors of the checks before launch into warnings"},

    {"node-rank", "N", "this node's place, from 0", 0, torchrun, "One dlaunch per node, started by you"},
    {"master-addr", "HOST", "the host of node rank 0 (127.0.0.1)", 0, torchrun},
    {"master-port", "PORT", "where to meet there (29500); also pins MASTER_PORT", 0, torchrun},
    {"rdzv-endpoint", "HOST[:PORT]", "where to meet (port 29400); a peer on that host listens", 0, torchrun},
    {"rdzv-id", "ID", "the job's id, the same on every node", 0, torchrun},
    {"rdzv-backend", "static|c10d", "c10d ignores --node-rank and orders nodes by name", 0, torchrun},
    {"daemon", "HOST[:PORT]", "meet at a standing rendezvousd (port 29400)"},
    {"secret-file", "FILE", "the key that the peers, or the daemon, require"},

    {"network", "IFACE|CIDR", "the network for MASTER_ADDR, NCCL and Gloo", 0, false, "Network"},
    {"local-addr", "HOST", "the address at which other nodes reach this one", 0, torchrun},
    {"store-allow", "CIDR", "also admit these clients to the ranks' store; repeatable"},

    {"max-restarts", "N", "start all ranks again after a failure, N times at most (0)", 0, torchrun, "Failure"},
    {"join-timeout", "TIME", "how long to wait for every node (10m)"},
    {"heartbeat-timeout", "TIME", "how long a node may be silent before it is lost (30s)"},
    {"shutdown-timeout", "TIME", "from the stop signal until SIGKILL (30s)", 0, torchrun},
    {"monitor-interval", "TIME", "accepted and ignored: dlaunch does not poll", 0, torchrun},

    {"verbose", "", "say more", 'v', false, "Messages"},
    {"quiet", "", "say nothing but errors", 'q'},
    {"version", "", "print the version"},
    {"help", "", "print this text", 'h'},
});
// clang-format on

constexpr std::string_view introduction = R"(Usage: dlaunch [options] PROGRAM [ARGS...]

Starts the ranks of a distributed job, on this node or across an allocation.
PROGRAM is an executable, a Python file, or `train` for train.py.

  dlaunch train.py --lr 0.1            one rank per GPU, here or on every allocated node
  dlaunch --hosts a:8,b:8 train.py     over ssh
  dlaunch --nnodes 2 --nproc-per-node 8 --launcher local train.py
                                       two nodes' worth on this machine
)";

constexpr std::string_view closing = R"(
Each option is also a variable: --join-timeout is DLAUNCH_JOIN_TIMEOUT.
TIME is seconds, or 500ms, 30s, 5m or 1h.
)";

}  // namespace

std::span<const OptionInfo> option_table() { return table; }

std::string help_text() {
    constexpr std::size_t help_column = 32;
    std::string text{introduction};
    for (const OptionInfo& option : table) {
        if (!option.heading.empty()) text += cat('\n', option.heading, ":\n");
        std::string usage =
            cat("  ", option.letter != 0 ? cat('-', option.letter, ", ") : "", "--", option.name, ' ', option.value);
        usage.resize(std::max(usage.size() + 1, help_column), ' ');
        text += cat(usage, option.help, '\n');
    }
    return cat(text, closing);
}

}  // namespace dlaunch
