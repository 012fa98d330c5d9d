#include <array>

#include "agent/diagnosis/error_excerpt.hpp"
#include "agent/plan/wrapper.hpp"
#include "agent/report/report.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

struct Hint {
    std::string_view sign;
    std::string_view advice;
    /// What must be there too.
    std::string_view second_sign;
};

constexpr std::string_view bind_folder_advice =
    "the rank cannot write to dlaunch's folder, as in a container with its own /tmp; bind that in, as in --wrap "
    "'apptainer exec --bind %{DLAUNCH_TMPDIR} ...', and any --log-dir too";

// The particular come before the general.
// clang-format off
constexpr auto hints = std::to_array<Hint>({
    {"CUDA out of memory", "the GPU's memory is full; lower the batch size, or check that each rank calls set_device(LOCAL_RANK)"},
    {"Duplicate GPU detected", "two ranks use one GPU; call torch.cuda.set_device(LOCAL_RANK) before the first collective"},
    {"invalid device ordinal", "the rank asked for a GPU that it does not see; choose by LOCAL_RANK, not RANK, and run no more ranks than GPUs"},
    {"device-side assert", "a kernel's check failed, often on an index or a label out of range; -x CUDA_LAUNCH_BLOCKING=1 finds the line"},
    {"illegal memory access", "a kernel failed some time before this line; -x CUDA_LAUNCH_BLOCKING=1 finds it"},
    {"no kernel image is available", "the program was not built for this GPU's architecture; install a build that was"},
    {"driver version is insufficient", "the node's driver is older than the program's CUDA; use a build for an older CUDA"},
    {"driver on your system is too old", "the node's driver is older than the program's CUDA; use a build for an older CUDA"},
    {"uncorrectable ECC error", "this GPU's memory is faulty; exclude the node, and tell its administrator"},
    {"ModuleNotFoundError", "a Python file is run by the first python in PATH, or by PYTHON_EXEC; activate the environment before dlaunch, and check that every node has it"},
    {"coordinator_address should be defined", "JAX does not know its peers; add --framework jax"},
    {"Number of processes must be defined", "JAX does not know its peers; add --framework jax"},
    {"BdbQuit", "the debugger had no input; give this rank the terminal with --stdin-rank"},
    {"Cannot re-initialize CUDA in forked", "CUDA was started before a fork; use the spawn start method"},
    {"collective operation timeout", "some rank never reached this collective; a --hang-timeout below NCCL's shows where each one is"},
    {"/dev/shm/nccl-", "NCCL ran out of shared memory; enlarge /dev/shm (Docker: --shm-size)"},
    {"could not unlink the shared memory file", "something emptied /dev/shm, as systemd does when a user's last login on the node ends; run `loginctl enable-linger` there, or ask an administrator for RemoveIPC=no"},
    {"can't start new thread", "a limit on processes and threads was reached; see `ulimit -u` and the cgroup's pids.max (systemd: TasksMax), or use fewer data loader workers"},
    {"ibv_reg_mr", "InfiniBand could not pin memory; `ulimit -l` should be unlimited"},
    {"No route to host", "the nodes cannot reach each other on the network that was chosen; name one with --network, or run `dlaunchctl doctor`. A firewall must open all ports between the nodes, for Gloo and NCCL"},
    {"connectFullMesh", "unless another rank died first, Gloo could not connect; a firewall must open all ports between the nodes, not only MASTER_PORT, or name another --network"},
    {"socketStartConnect", "unless another rank died first, NCCL could not connect; a firewall must open all ports between the nodes, not only MASTER_PORT, or name another --network"},
    {"TCPStore TLS handshake failed", "the rank and its store differ in their TLS; set TORCH_TCPSTORE_TLS_* alike on every node and before dlaunch starts, not in the program, or leave it to --store-tls"},
    {"TLS is required but not configured", "TORCH_TCPSTORE_TLS_REQUIRE is set, but no key; add --store-tls, which makes one"},
    {"Server requires TLS", "the rank has lost its TORCH_TCPSTORE_TLS_* variable; have its script or container pass that on"},
    {"EADDRINUSE", "if that port is MASTER_PORT, which the program serves itself, add --store rank0; a container with a clean environment must be passed TORCHELASTIC_USE_AGENT_STORE"},
    {"Address already in use", "if that port is MASTER_PORT, which the program serves itself, add --store rank0; a container with a clean environment must be passed TORCHELASTIC_USE_AGENT_STORE"},
    {"ncclSystemError", "a socket or a device failed under NCCL; -x NCCL_DEBUG=INFO says which, and `dlaunchctl doctor` checks the nodes"},
    {"ncclUnhandledCudaError", "a CUDA call failed under NCCL; -x NCCL_DEBUG=INFO says which"},
    {"KeyError: 'DLAUNCH_CALL_CODE'", "dlaunch.run needs all of the rank's variables, and its wrapper has dropped them; leave out --cleanenv and its kin"},
    {"expected, but not set", pass_variables_advice, "environment variable"},
    {"KeyError: 'RANK'", pass_variables_advice},
    {"KeyError: 'LOCAL_RANK'", pass_variables_advice},
    {"KeyError: 'WORLD_SIZE'", pass_variables_advice},
    {"KeyError: 'MASTER_ADDR'", pass_variables_advice},
    {"KeyError: 'TORCHELASTIC_", pass_variables_advice},
    {unrecorded_heading, bind_folder_advice},
    {"_heartbeat", bind_folder_advice, "/attempt_"},
});
// clang-format on

}  // namespace

std::string_view hint_for(std::string_view excerpt) {
    for (const Hint& hint : hints) {
        if (contains(excerpt, hint.sign) && contains(excerpt, hint.second_sign)) return hint.advice;
    }
    return {};
}

}  // namespace dlaunch
