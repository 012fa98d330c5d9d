#include "launcher/fan_out/forwarded_environment.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "agent/plan/mpi_programs.hpp"

namespace dlaunch {
namespace {

// A trailing * matches any ending.

// clang-format off
constexpr auto never_forwarded = std::to_array<std::string_view>({
    // The node's GPU grant. LSF adds one variable for each task.
    "CUDA_VISIBLE_DEVICES*", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK", "CUDA_MPS_*", "SGE_HGR_*",
    // The host and the login.
    "HOST", "HOSTNAME", "SSH_*", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "XDG_SESSION_*",
    "XDG_SEAT", "XDG_VTNR", "DBUS_SESSION_BUS_ADDRESS", "KRB5CCNAME", "TMUX", "TMUX_PANE", "STY", "MAIL", "SHLVL",
    "OLDPWD", "_",
    // What systemd says about the launcher's unit.
    "NOTIFY_SOCKET", "JOURNAL_STREAM", "INVOCATION_ID", "SYSTEMD_EXEC_PID", "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES",
    "WATCHDOG_PID", "WATCHDOG_USEC",
    // What a scheduler or mpirun says about this one process.
    "SLURMD_*", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_TASK_PID", "SLURM_STEP*",
    "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_CPUS_ON_NODE", "SLURM_CPU_BIND*", "SLURM_TOPOLOGY_*", "SLURM_PTY_*",
    "PBS_NODENUM", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_JOBCOOKIE", "PMI_*", "PMIX_*", "OMPI_COMM_WORLD_*",
    "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PALS_*", "FLUX_URI", "FLUX_TASK_*", "FLUX_JOB_TMPDIR", "FLUX_PROXY_REMOTE",
    "LSF_PM_*", "LSB_BIND_*", "JSM_NAMESPACE_*", "MV2_COMM_WORLD_*", "SGE_BINDING", "K_MPI_JOB_ROLE",
});

constexpr auto node_first = std::to_array<std::string_view>({
    "USER", "LOGNAME", "HOME", "SHELL", "TMPDIR", "NCPUS", "SLURM_*", "PBS_*", "LSB_*", "SGE_*",
});
// clang-format on

bool matches(std::string_view name, std::span<const std::string_view> patterns) {
    return std::ranges::any_of(patterns, [&](std::string_view pattern) {
        return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
    });
}

}  // namespace

ForwardedEnvironment sort_for_forwarding(const Environment& environment) {
    ForwardedEnvironment forwarded;
    Environment own = environment;
    forget_mpi_identity(own);
    for (const auto& [name, value] : own) {
        if (matches(name, never_forwarded)) continue;
        (matches(name, node_first) ? forwarded.fallback : forwarded.overriding).emplace(name, value);
    }
    return forwarded;
}

}  // namespace dlaunch
