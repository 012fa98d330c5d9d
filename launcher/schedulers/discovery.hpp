#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/os/environment.hpp"
#include "launcher/hosts/host.hpp"

namespace dlaunch {

/// What discovery may look at, besides the files that the variables name.
struct LaunchContext {
    Environment environment;
    std::string host;
    /// Of the nearest slurmstepd above this process, if one can be seen: "batch", "interactive", "0"...
    std::string slurm_step;
    bool parent_is_slurm = false;
    bool has_terminal = false;
};

[[nodiscard]] LaunchContext read_launch_context();

/// The nodes that a scheduler has granted.
struct Allocation {
    /// "slurm", "pbs", "lsf" or "sge".
    std::string scheduler;
    /// The variable that listed them.
    std::string evidence;
    std::vector<Host> hosts;
    /// Which of them this process is on.
    std::optional<int> own_node;
};

/// This process is one of several that srun, pbsdsh or mpirun started together.
struct TaskGroup {
    /// "slurm", "pbs" or "mpi".
    std::string source;
    std::string evidence;
    /// The same in every task, and in no other group's. Empty if the variables have none.
    std::string job_id;
    int rank = 0;
    /// 0 if the variables do not say.
    int size = 1;
    std::optional<int> local_rank;
    std::optional<int> node;
    int tasks_here = 1;
    /// Some node has several tasks.
    bool crowded = false;
    /// Every task is on this host.
    bool one_host = false;
    /// By node, where known.
    std::vector<std::string> hosts;
    std::vector<int> tasks_per_node;
    /// Names and addresses at which the first task may be found.
    std::vector<std::string> first_task_at;
    /// A key that the tasks have agreed on.
    std::string secret;
    /// Why the tasks could not tell each other all that, if they tried.
    std::string exchange_error;
};

// Each returns nothing outside its scheduler, and throws a Failure if the variables contradict each other.

[[nodiscard]] std::optional<Allocation> slurm_allocation(const LaunchContext& context);
[[nodiscard]] std::optional<Allocation> pbs_allocation(const LaunchContext& context);
[[nodiscard]] std::optional<Allocation> lsf_allocation(const LaunchContext& context);
[[nodiscard]] std::optional<Allocation> sge_allocation(const LaunchContext& context);
[[nodiscard]] std::optional<Allocation> find_allocation(const LaunchContext& context);

[[nodiscard]] std::optional<TaskGroup> mpi_tasks(const LaunchContext& context);
[[nodiscard]] std::optional<TaskGroup> slurm_tasks(const LaunchContext& context);
[[nodiscard]] std::optional<TaskGroup> pbs_tasks(const LaunchContext& context);
[[nodiscard]] std::optional<TaskGroup> find_tasks(const LaunchContext& context);

/// The scheduler's id for the job that this process is in, or nothing.
[[nodiscard]] std::string scheduler_job(const Environment& environment);

/// An allocation of these hosts in first-seen order. `scheduler_index` is each one's first position.
[[nodiscard]] Allocation allocation_of(std::string scheduler, std::string evidence,
                                       const std::vector<std::string>& names, const std::string& own_host);

/// The first word of each line that has one.
[[nodiscard]] std::vector<std::string> read_first_column(const std::string& path, std::string_view variable);

}  // namespace dlaunch
