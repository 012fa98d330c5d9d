#include "launcher/options/foreign_flags.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "common/text.hpp"

namespace dlaunch {
namespace {

struct ForeignFlags {
    /// Between blanks, and without their leading dashes: mpirun takes one or two.
    std::string_view names;
    std::string_view owner;
    std::string_view advice;
};

// clang-format off
/// Those of mpirun's that work are in mpirun_flags.cpp, and come here only in a form such as -np4.
constexpr auto foreign_flags = std::to_array<ForeignFlags>({
    // Size.
    {"np c ntasks num-proc num-processes world-size", "mpirun, srun, Horovod or Accelerate", "write -n N for the ranks of the whole job, or --nproc-per-node N for those of each node"},
    {"N", "srun or mpirun", "write --nnodes N for srun's number of nodes, or -N N, with a blank, for mpirun's ranks on each"},
    {"num-gpus num-accelerators", "DeepSpeed", "write --nproc-per-node N, and add --pass-local-rank if the program reads --local_rank"},
    {"ppn npersocket ppr ntasks-per-node gpus-per-node slots-per-host", "mpirun, srun or Horovod", "write --nproc-per-node N"},
    {"bynode rr", "mpirun", "dlaunch gives a node consecutive ranks; for the same number on each, write --nnodes N or -N N"},
    {"rankfile rf", "mpirun", "write --hostfile FILE with each host's slots, and --numa-binding MODE to bind ranks"},
    {"app configfile", "mpirun", "write --job FILE, with the options in TOML"},
    {"nodes num-nodes num-machines", "DeepSpeed, srun or Accelerate", "write --nnodes N"},
    {"min-np max-np min-num-proc max-num-proc elastic-training min-elastic-nodes max-elastic-nodes host-discovery-script", "Horovod or DeepSpeed", "for an elastic job write --nnodes MIN:MAX"},
    {"reset-limit", "Horovod", "write --max-restarts N"},
    {"gpus-per-task", "srun", "write --gpus-per-rank N"},
    {"gpu-ids", "Accelerate", "set CUDA_VISIBLE_DEVICES, or write --include localhost:0,1"},
    // Hosts.
    {"w nodelist", "srun", "write --hosts a:8,b:8, or --hostfile FILE"},
    {"nodefile", "srun", "write --hostfile FILE"},
    {"nolocal skip-launch-node", "mpirun", "write --exclude HOST with this host's name"},
    {"bootstrap rmk", "mpirun", "write --launcher HOW, or leave it out, since dlaunch finds the scheduler"},
    {"bootstrap-exec bootstrap-exec-args launcher-exec", "mpirun", "dlaunch runs the ssh in PATH; write --launcher-arg=ARG for each of its arguments"},
    {"i", "DeepSpeed or Horovod", "write --include LIST for hosts and GPUs, or --launcher-arg=-iFILE for ssh's key"},
    {"e", "DeepSpeed", "write --exclude LIST"},
    {"p ssh-port", "DeepSpeed or Horovod", "for ssh's port write --launcher-arg=-pPORT, or port=PORT in the hostfile"},
    {"ssh-identity-file", "Horovod", "write --launcher-arg=-iFILE"},
    {"launcher-args mpi-args", "DeepSpeed or Horovod", "write --launcher-arg=ARG for each argument of ssh or srun"},
    {"no-ssh", "DeepSpeed", "leave out the hostfile too, and start dlaunch on each node with --nnodes N --node-rank N --master-addr HOST"},
    {"rank machine-rank", "Accelerate or a training script", "for this node's place write --node-rank N"},
    {"main-process-ip", "Accelerate", "write --master-addr HOST"},
    {"main-process-port", "Accelerate", "write --master-port PORT"},
    {"network-interface network-interfaces", "Horovod", "write --network IFACE"},
    {"start-timeout elastic-timeout", "Horovod", "write --join-timeout TIME"},
    // The ranks.
    {"use-env", "torch.distributed.launch", "leave it out, since ranks always get LOCAL_RANK"},
    {"no-local-rank", "DeepSpeed", "leave it out, since only --pass-local-rank adds that argument"},
    {"export", "srun", "write -x NAME=VALUE or -x NAME for each variable"},
    {"pmixmca", "mpirun", "write -x PMIX_MCA_NAME=VALUE"},
    {"am tune", "mpirun", "write --mca NAME VALUE for each parameter, or --env-file FILE with lines of OMPI_MCA_NAME=VALUE"},
    {"genvnone envnone", "mpirun", "ranks get your variables; start dlaunch under `env -u NAME` to keep one from them"},
    {"prefix path", "mpirun", "put those folders in PATH and LD_LIBRARY_PATH, which the ranks get"},
    {"timeout", "mpirun", "put `timeout SECONDS` before dlaunch, or write --hang-timeout TIME for a job that falls silent"},
    {"venv-script", "DeepSpeed", "write --setup '. FILE'"},
    {"num-cpu-threads-per-process", "Accelerate", "write -x OMP_NUM_THREADS=N"},
    {"cpu use-cpu", "Accelerate", "write --gpu-bind none, with --nproc-per-node N"},
    {"binding bind-to-core bind-to-socket cpu-set cpu-list cpus-per-proc cpus-per-rank membind cpu-bind bind-cores-to-rank bind-core-list", "mpirun, srun or DeepSpeed", "ranks are not bound by default, and --numa-binding MODE binds them"},
    {"gpus-per-proc", "mpirun", "write --gpus-per-rank N"},
    {"deepspeed deepspeed-config", "DeepSpeed's training scripts", "put it after the program's name"},
    {"config-file mixed-precision dynamo-backend use-deepspeed use-fsdp", "Accelerate or Horovod", "set that in the program, or in its variables with -x NAME=VALUE"},
    // Output.
    {"timestamp-output prepend-pattern", "mpirun", "write --label, or --tee 3 with --log-line-prefix-template TEXT"},
    {"merge-stderr-to-stdout", "mpirun", "write 2>&1 at the end of the command"},
    {"output output-filename outfile-pattern errfile-pattern enable-each-rank-log", "mpirun, srun, Horovod or DeepSpeed", "for a log of each rank write --log-dir DIR --tee 3"},
    {"display do-not-launch", "mpirun", "--dry-run prints the plan, and --verbose the layout"},
    {"force-multi no-ssh-check multi-gpu same-network save-pid gloo mpi kill-on-bad-exit unbuffered", "another launcher", "leave it out, since it is not needed"},
});

/// Release 0.1.0 took these as abbreviations, so they cannot be refused.
constexpr auto misleading_abbreviations = std::to_array<ForeignFlags>({
    {"np", "--nproc-per-node", "it counts the ranks of each node, and -np those of the job"},
    {"gpus", "--gpus-per-rank", "for one rank on each of N GPUs write --nproc-per-node N"},
    {"local-rank", "--local-ranks-filter", "it hides the other ranks' output, and --pass-local-rank gives the program its --local_rank"},
});
// clang-format on

const ForeignFlags* find_flag(std::span<const ForeignFlags> table, std::string_view flag) {
    std::string name{flag.substr(std::min(flag.find_first_not_of('-'), flag.size()))};
    std::ranges::replace(name, '_', '-');
    name.erase(name.find_last_not_of("0123456789") + 1);  // As in -n4.
    const auto has_it = [&](const ForeignFlags& row) { return std::ranges::count(words(row.names), name) > 0; };
    const auto row = std::ranges::find_if(table, has_it);
    return row == table.end() ? nullptr : &*row;
}

}  // namespace

std::optional<std::string> explain_foreign_flag(std::string_view flag) {
    const ForeignFlags* row = find_flag(foreign_flags, flag);
    if (row == nullptr) return std::nullopt;
    return fmt::format("{} is an option of {}; {}", quote(flag), row->owner, row->advice);
}

std::optional<std::string> warn_of_misleading_abbreviation(std::string_view flag) {
    const ForeignFlags* row = find_flag(misleading_abbreviations, flag);
    if (row == nullptr) return std::nullopt;
    return fmt::format("{} is short for {} here; {}", flag, row->owner, row->advice);
}

}  // namespace dlaunch
