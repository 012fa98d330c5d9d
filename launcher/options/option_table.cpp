#include "launcher/options/option_table.hpp"

#include <algorithm>
#include <array>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

constexpr bool torchrun = true;

// clang-format off
constexpr auto table = std::to_array<OptionInfo>({
    {"nnodes", "N|MIN:MAX", "nodes (all that are allocated or listed)", 0, torchrun, "Common options"},
    {"nproc-per-node", "N", "ranks per node, gpu, cpu or auto (one per GPU)", 0, torchrun},
    {"hosts", "LIST", "start over ssh on a:8,b:8 or gpu[01-16]"},
    {"hostfile", "FILE", "the same, one host per line"},
    {"module", "", "PROGRAM is a Python module", 'm', torchrun},
    {"env", "NAME[=VALUE]", "set a variable for the ranks; repeatable", 'x'},
    {"label", "", "tag each line with its rank and host", 'l'},
    {"log-dir", "DIR", "where --tee 3 keeps a log for each rank", 0, torchrun},
    {"max-restarts", "N", "start all ranks again after a failure (0)", 0, torchrun},
    {"hang-timeout", "TIME", "show the stacks of a silent job, and end it"},
    {"preload", "MODULES", "import these once per node, and fork the ranks"},
    {"dry-run", "", "print the plan and why; =json for scripts"},

    {"include", "LIST", "use only these hosts and GPUs: a@b:0,2", 0, false, "Hosts"},
    {"exclude", "LIST", "leave these hosts and GPUs out"},
    {"launcher", "HOW", "auto, local, ssh, srun, pbsdsh, blaunch or qrsh"},
    {"launcher-arg", "ARG", "pass ARG to that starter; repeatable"},
    {"standalone", "", "this node only, whatever the scheduler says", 0, torchrun},

    {"no-python", "", "PROGRAM is an executable, whatever its name", 0, torchrun, "The program"},
    {"run-path", "", "PROGRAM is a Python file, whatever its name", 0, torchrun},
    {"env-file", "FILE", "variables for the ranks, one per line"},
    {"store", "hosted|rank0", "rank0 leaves MASTER_PORT free for the program's own rendezvous"},
    {"per-node", "", "one process per node, which starts its own workers"},
    {"pass-local-rank", "", "add --local_rank=N to the arguments"},
    {"role", "NAME", "the ranks' ROLE_NAME (default)", 0, torchrun},

    {"gpu-bind", "all|single|none", "the GPUs that a rank sees: the node's (all), or its own; none for CPU jobs", 0, false, "GPUs and checks"},
    {"virtual-local-rank", "", "the same as --gpu-bind single", 0, torchrun},
    {"gpus-per-rank", "N", "GPUs for each rank (1)"},
    {"oversubscribe", "", "let ranks share a GPU"},
    {"numa-binding", "MODE", "bind ranks near their GPUs: node, socket, exclusive or core-complex", 0, torchrun},
    {"no-checks", "", "turn the errors of the checks before launch into warnings"},

    {"node-rank", "N", "this node's place, from 0", 0, torchrun, "One dlaunch per node, started by you"},
    {"master-addr", "HOST", "the host of node rank 0 (127.0.0.1)", 0, torchrun},
    {"master-port", "PORT", "where to meet there (29500); also pins MASTER_PORT", 0, torchrun},
    {"rdzv-endpoint", "HOST[:PORT]", "where to meet (port 29400); a peer on that host listens", 0, torchrun},
    {"rdzv-id", "ID", "the job's id, the same on every node", 0, torchrun},
    {"rdzv-backend", "static|c10d", "c10d ignores --node-rank and orders nodes by name", 0, torchrun},
    {"rdzv-conf", "KEY=VALUE,...", "join_timeout, last_call_timeout, is_host and others of torchrun's", 0, torchrun},
    {"daemon", "HOST[:PORT]", "meet at a standing rendezvousd (port 29400)"},
    {"secret-file", "FILE", "the key that the peers, or the daemon, require"},

    {"network", "IFACE|CIDR", "the network for MASTER_ADDR, NCCL and Gloo", 0, false, "Network"},
    {"local-addr", "HOST", "the address at which other nodes reach this one", 0, torchrun},
    {"store-allow", "CIDR", "also admit these clients to the ranks' store; repeatable"},

    {"spares", "N", "nodes that wait to take a lost one's place (0)", 0, false, "Failure and recovery"},
    {"node-multiple", "K", "run an elastic job only on multiples of K nodes"},
    {"no-restart-on", "CODES", "exit codes that end the job at once, as in 2,42"},
    {"stall-warning", "TIME", "explain a start-up that has been stuck this long (60s), or off"},
    {"join-timeout", "TIME", "how long to wait for nodes (10m)"},
    {"heartbeat-timeout", "TIME", "how long a node may be silent before it is lost (30s)"},
    {"shutdown-timeout", "TIME", "from the stop signal until SIGKILL (30s)", 0, torchrun},
    {"signals-to-handle", "LIST", "more signals that stop the job, as in SIGUSR1", 0, torchrun},

    {"redirects", "STREAMS", "to log files: 1 stdout, 2 stderr, 3 both; by local rank, 0:1,1:3", 'r', torchrun, "Output and input"},
    {"tee", "STREAMS", "the same, and to the console too", 't', torchrun},
    {"local-ranks-filter", "LIST", "show only these local ranks", 0, torchrun},
    {"log-line-prefix-template", "TEXT", "with ${rank}, ${local_rank}, ${role_name} and ${hostname}", 0, torchrun},
    {"duplicate-stdout-filters", "LIST", "copy teed lines that hold any of these to filtered_stdout.log", 0, torchrun},
    {"duplicate-stderr-filters", "LIST", "the same for filtered_stderr.log", 0, torchrun},
    {"stdin-rank", "N|none", "the rank that gets the input or the terminal (0)"},
    {"report", "FILE", "write the outcome as JSON"},
    {"verbose", "", "say more, and time the launch", 'v'},
    {"quiet", "", "say nothing but errors", 'q'},

    {"monitor-interval", "TIME", "dlaunch does not poll", 0, torchrun, "Accepted for torchrun's sake, and without effect"},
    {"start-method", "HOW", "see --preload", 0, torchrun},
    {"event-log-handler", "NAME", "see --report", 0, torchrun},
    {"logs-specs", "default", "no other plug-in can be loaded", 0, torchrun},

    {"print-completion", "SHELL", "print a completion script for bash, zsh or tcsh", 0, torchrun, "About dlaunch"},
    {"version", "", "print the version"},
    {"help", "", "print this text", 'h', torchrun},
});
// clang-format on

constexpr std::string_view introduction = R"(Usage: dlaunch [options] PROGRAM [ARGS...]

Starts the ranks of a distributed job, on this node or across an allocation.
PROGRAM is an executable, a Python file, or `train` for train.py.

  dlaunch train.py --lr 0.1           one rank per GPU, on each allocated node
  dlaunch --hosts a:8,b:8 train.py    over ssh
  dlaunch --nnodes 2 --launcher local train.py    two nodes on this machine
)";

constexpr std::string_view closing = R"(
Each option is also a variable: --join-timeout is DLAUNCH_JOIN_TIMEOUT.
TIME is seconds, or 500ms, 30s, 5m or 1h. `dlaunchctl status` looks at a running job.
)";

}  // namespace

std::span<const OptionInfo> option_table() { return table; }

std::string help_text() {
    constexpr std::size_t help_column = 32;
    std::string text{introduction};
    for (const OptionInfo& option : table) {
        if (!option.heading.empty()) text += fmt::format("\n{}:\n", option.heading);
        std::string usage = fmt::format("  {}--{} {}", option.letter != 0 ? fmt::format("-{}, ", option.letter) : "",
                                        option.name, option.value);
        usage.resize(std::max(usage.size() + 1, help_column), ' ');
        text += fmt::format("{}{}\n", usage, option.help);
    }
    return fmt::format("{}{}", text, closing);
}

std::string completion_script(std::string_view shell) {
    std::vector<std::string> names;
    names.reserve(table.size());
    for (const OptionInfo& option : table)
        names.push_back(fmt::format("{}{}", shell == "tcsh" ? "" : "--", option.name));
    const std::string list = join(names, " ");
    if (shell == "bash") {
        return fmt::format(
            "_dlaunch() {{ [[ $2 != -* ]] || mapfile -t COMPREPLY < <(compgen -W '{}' -- \"$2\"); }}\ncomplete -o "
            "default -F _dlaunch dlaunch\n",
            list);
    }
    if (shell == "zsh") {
        return fmt::format(
            "#compdef dlaunch\n_dlaunch() {{ if [[ $PREFIX == -* ]]; then compadd -- {}; else _files; fi }}\nif [[ "
            "$funcstack[1] == _dlaunch ]]; then _dlaunch; else compdef _dlaunch dlaunch; fi\n",
            list);
    }
    if (shell == "tcsh") return fmt::format("complete dlaunch 'c/--/({})/'\n", list);
    reject_input("--print-completion takes bash, zsh or tcsh, not {}", quote(shell));
}

}  // namespace dlaunch
