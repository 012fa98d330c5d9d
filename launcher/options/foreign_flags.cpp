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
constexpr auto foreign_flags = std::to_array<ForeignFlags>({
    // Size.
    {"n np c ntasks num-proc num-processes world-size", "mpirun, srun, Horovod or Accelerate", "dlaunch counts ranks for each node, so write --nproc-per-node N, and --nnodes N for several nodes"},
    {"N", "srun or mpirun", "write --nnodes N for srun's number of nodes, or --nproc-per-node N for mpirun's ranks on each"},
    {"num-gpus num-accelerators", "DeepSpeed", "write --nproc-per-node N, and add --pass-local-rank if the program reads --local_rank"},
    {"npernode ppn perhost ntasks-per-node gpus-per-node slots-per-host", "mpirun, srun or Horovod", "write --nproc-per-node N"},
    {"pernode", "mpirun", "write --nproc-per-node 1, or --per-node if the program starts its own workers"},
    {"map-by", "mpirun", "ranks fill one node after another; for ppr:N:node write --nproc-per-node N"},
    {"nodes num-nodes num-machines", "DeepSpeed, srun or Accelerate", "write --nnodes N"},
    {"min-np max-np min-num-proc max-num-proc elastic-training min-elastic-nodes max-elastic-nodes host-discovery-script", "Horovod or DeepSpeed", "for an elastic job write --nnodes MIN:MAX"},
    {"reset-limit", "Horovod", "write --max-restarts N"},
    {"gpus-per-task", "srun", "write --gpus-per-rank N"},
    {"gpu-ids", "Accelerate", "set CUDA_VISIBLE_DEVICES, or write --include localhost:0,1"},
    // Hosts.
    {"H", "mpirun, Horovod or DeepSpeed", "write --hosts a:8,b:8 for a list, or --hostfile FILE for a file"},
    {"host w nodelist", "mpirun or srun", "write --hosts a:8,b:8, or --hostfile FILE"},
    {"f machinefile default-hostfile nodefile", "mpirun or srun", "write --hostfile FILE"},
    {"i", "DeepSpeed or Horovod", "write --include LIST for hosts and GPUs, or --launcher-arg=-iFILE for ssh's key"},
    {"e", "DeepSpeed", "write --exclude LIST"},
    {"p ssh-port", "DeepSpeed or Horovod", "for ssh's port write --launcher-arg=-pPORT, or port=PORT in the hostfile"},
    {"ssh-identity-file", "Horovod", "write --launcher-arg=-iFILE"},
    {"launcher-args mpi-args", "DeepSpeed or Horovod", "write --launcher-arg=ARG for each argument of ssh or srun"},
    {"no-ssh", "DeepSpeed", "leave out the hostfile too, and start dlaunch on each node with --nnodes N --node-rank N --master-addr HOST"},
    {"rank machine-rank", "Accelerate or a training script", "for this node's place write --node-rank N"},
    {"main-process-ip", "Accelerate", "write --master-addr HOST"},
    {"main-process-port", "Accelerate", "write --master-port PORT"},
    {"network-interface network-interfaces iface", "Horovod or mpirun", "write --network IFACE"},
    {"start-timeout elastic-timeout", "Horovod", "write --join-timeout TIME"},
    // The ranks.
    {"use-env", "torch.distributed.launch", "leave it out, since ranks always get LOCAL_RANK"},
    {"no-local-rank", "DeepSpeed", "leave it out, since only --pass-local-rank adds that argument"},
    {"genv genvlist envlist export", "mpirun or srun", "write -x NAME=VALUE or -x NAME for each variable"},
    {"genvall envall", "mpirun", "leave it out, since ranks get your variables by default"},
    {"venv-script", "DeepSpeed", "write --setup '. FILE'"},
    {"num-cpu-threads-per-process", "Accelerate", "write -x OMP_NUM_THREADS=N"},
    {"cpu use-cpu", "Accelerate", "write --gpu-bind none, with --nproc-per-node N"},
    {"wd wdir", "mpirun", "write --chdir DIR"},
    {"bind-to cpu-bind bind-cores-to-rank bind-core-list", "mpirun, srun or DeepSpeed", "ranks are not bound by default, and --numa-binding MODE binds them"},
    {"mca gmca", "mpirun", "leave it out with its two values; --network IFACE chooses a network, and --launcher-arg=ARG reaches ssh"},
    {"deepspeed deepspeed-config", "DeepSpeed's training scripts", "put it after the program's name"},
    {"config-file mixed-precision dynamo-backend use-deepspeed use-fsdp", "Accelerate or Horovod", "set that in the program, or in its variables with -x NAME=VALUE"},
    // Output.
    {"tag-output prepend-rank", "mpirun", "write --label"},
    {"output output-filename outfile-pattern enable-each-rank-log", "mpirun, srun, Horovod or DeepSpeed", "for a log of each rank write --log-dir DIR --tee 3"},
    {"display-map display-allocation report-bindings", "mpirun", "--dry-run prints the plan, and --verbose the layout"},
    {"allow-run-as-root force-multi no-ssh-check multi-gpu same-network save-pid gloo mpi kill-on-bad-exit unbuffered", "another launcher", "leave it out, since it is not needed"},
});

/// Release 0.1.0 took these as abbreviations, so they cannot be refused.
constexpr auto misleading_abbreviations = std::to_array<ForeignFlags>({
    {"np", "--nproc-per-node", "it counts the ranks of each node, and not those of the job"},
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
