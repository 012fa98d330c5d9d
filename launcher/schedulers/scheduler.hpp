#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/time_limit/scheduled_job.hpp"
#include "launcher/schedulers/allocation.hpp"
#include "launcher/schedulers/launch_context.hpp"
#include "launcher/schedulers/starter.hpp"
#include "launcher/schedulers/task_group.hpp"

namespace dlaunch {

/// A process that a command has started on several of a job's nodes, and that is not the first of those.
struct LaterTask {
    std::string_view command;
    /// What shows that, such as a variable with its value.
    std::string evidence;
};

/// All that dlaunch knows of one scheduler. Each is defined in a file of its own and listed in scheduler.cpp.
///
/// A function returns nothing outside its scheduler, and throws a Failure if the variables contradict each other.
/// It is null if the scheduler has no such thing.
struct Scheduler {
    /// The `source` of a plan.
    std::string_view name;
    std::optional<std::string> (*job_id)(const Environment&) = nullptr;

    std::optional<Allocation> (*allocation)(const LaunchContext&) = nullptr;
    /// How to start agents on the nodes of an allocation. Required with `allocation`.
    const Starter* starter = nullptr;
    /// Ranks in an allocation get SLURM_PROCID and the like, as if srun had started each.
    bool sets_slurm_variables = false;

    std::optional<TaskGroup> (*tasks)(const LaunchContext&) = nullptr;
    /// For tasks of the starter's program, which look like the job's script and learn too little to be a TaskGroup.
    std::optional<LaterTask> (*later_task)(const Environment&) = nullptr;
    /// For advice: the command that starts tasks, and its option for their number on each node, if it has just one.
    std::string_view task_command;
    std::string_view tasks_per_node_option;

    /// These two block, and are only for a process in one of this scheduler's jobs.
    ScheduledJob (*ask_about_job)(const Environment&) = nullptr;
    /// Puts the job back in the queue, to run without the evicted hosts. That soon ends this process. Returns why it
    /// could not, or nothing.
    std::string (*requeue)(const ScheduledJob&, const std::vector<std::string>& evicted, const Environment&) = nullptr;
};

extern const Scheduler mpi_scheduler, flux_scheduler, slurm_scheduler, pbs_scheduler, lsf_scheduler, sge_scheduler;

// Each of these gives the answer of the first scheduler that has one.

[[nodiscard]] std::optional<Allocation> find_allocation(const LaunchContext& context);
/// Nothing, instead of a Failure, if the variables cannot be used.
[[nodiscard]] std::optional<Allocation> find_usable_allocation(const LaunchContext& context);
[[nodiscard]] std::optional<TaskGroup> find_tasks(const LaunchContext& context);
/// The scheduler whose job this process is in. Null outside a job.
[[nodiscard]] const Scheduler* scheduler_of_job(const Environment& environment);
/// The scheduler's id for the job that this process is in. Empty outside a job.
[[nodiscard]] std::string scheduler_job(const Environment& environment);

/// Asks the scheduler whose starter that is.
[[nodiscard]] std::optional<LaterTask> find_later_task(const Starter* starter, const Environment& environment);

/// The names of all starters, which --launcher takes.
[[nodiscard]] std::vector<std::string> starter_names();
/// Throws a Failure if there is none of that name.
[[nodiscard]] const Starter& find_starter(std::string_view name);

}  // namespace dlaunch
