#include "launcher/schedulers/scheduler.hpp"

#include <array>

namespace dlaunch {
namespace {

/// Every scheduler, in the order in which they are asked.
constexpr std::array schedulers{
    &mpi_scheduler,    // First: mpirun starts its daemons as a scheduler's tasks, and ranks inherit their variables.
    &slurm_scheduler,  // Before PBS: its PBS emulation sets PBS variables too.
    &pbs_scheduler,   &lsf_scheduler, &sge_scheduler,
};

}  // namespace

std::optional<Allocation> find_allocation(const LaunchContext& context) {
    for (const Scheduler* scheduler : schedulers) {
        if (scheduler->allocation == nullptr) continue;
        if (auto allocation = scheduler->allocation(context)) {
            allocation->scheduler = scheduler;
            return allocation;
        }
    }
    return std::nullopt;
}

std::optional<TaskGroup> find_tasks(const LaunchContext& context) {
    for (const Scheduler* scheduler : schedulers) {
        if (scheduler->tasks == nullptr) continue;
        if (auto tasks = scheduler->tasks(context)) {
            tasks->scheduler = scheduler;
            return tasks;
        }
    }
    return std::nullopt;
}

std::string scheduler_job(const Environment& environment) {
    for (const Scheduler* scheduler : schedulers) {
        if (scheduler->job_id == nullptr) continue;
        if (const auto id = scheduler->job_id(environment)) return *id;
    }
    return {};
}

std::vector<const Starter*> all_starters() {
    std::vector<const Starter*> starters{&local_starter, &ssh_starter};
    for (const Scheduler* scheduler : schedulers) {
        if (scheduler->starter != nullptr) starters.push_back(scheduler->starter);
    }
    return starters;
}

}  // namespace dlaunch
