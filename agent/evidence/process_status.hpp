#pragma once

// Single facts about a process, from /proc.

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace dlaunch {

/// 0 if it cannot be told.
[[nodiscard]] pid_t parent_of(pid_t pid);
/// The letter that ps shows, or '?'.
[[nodiscard]] char state_of(pid_t pid);
/// How often it has had to wait for a page to be read.
[[nodiscard]] std::int64_t major_faults_of(pid_t pid);
[[nodiscard]] bool has_controlling_terminal();
/// Grid Engine suspends only a job's first host. The others would take it for lost, so there dlaunch's own processes
/// have the kernel continue them, and go on with their heartbeats. Ctrl-Z must still stop them.
[[nodiscard]] bool must_stay_awake();
[[nodiscard]] bool process_ignores(pid_t pid, int signal);
[[nodiscard]] bool process_catches(pid_t pid, int signal);
/// Whether its main thread blocks the signal or waits for signals, as with sigwait or a signalfd.
[[nodiscard]] bool process_awaits(pid_t pid, int signal);
/// The name that ps shows; empty if the process is gone.
[[nodiscard]] std::string process_name(pid_t pid);
/// What its descriptors lead to, as in "/data/x" and "socket:[4711]". No file is touched.
[[nodiscard]] std::vector<std::string> list_descriptors(pid_t pid);
[[nodiscard]] bool is_slurm_step_daemon(pid_t pid);
[[nodiscard]] bool is_pbs_mom(pid_t pid);
[[nodiscard]] bool is_grid_engine_shepherd(pid_t pid);
/// Whether it is a daemon that may send its signal to every process of a job, and so to the ranks too.
[[nodiscard]] bool may_signal_whole_job(pid_t pid);

}  // namespace dlaunch
