#include "launcher/schedulers/scheduler.hpp"

#include <array>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Every scheduler, in the order in which they are asked.
constexpr std::array schedulers{
    &mpi_scheduler,    // First: mpirun starts its daemons as a scheduler's tasks, and ranks inherit their variables.
    &flux_scheduler,   // An instance of Flux may run inside another scheduler's job. It yields to Slurm.
    &slurm_scheduler,  // Before PBS: its PBS emulation sets PBS variables too.
    &pbs_scheduler,   &lsf_scheduler, &sge_scheduler,
};

std::vector<const Starter*> all_starters() {
    std::vector<const Starter*> starters{&local_starter, &ssh_starter};
    for (const Scheduler* scheduler : schedulers) {
        if (scheduler->starter != nullptr) starters.push_back(scheduler->starter);
    }
    return starters;
}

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

std::optional<Allocation> find_usable_allocation(const LaunchContext& context) {
    try {
        return find_allocation(context);
    } catch (const Failure&) {
        return std::nullopt;
    }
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

const Scheduler* scheduler_of_job(const Environment& environment) {
    for (const Scheduler* scheduler : schedulers) {
        if (scheduler->job_id != nullptr && scheduler->job_id(environment)) return scheduler;
    }
    return nullptr;
}

std::string scheduler_job(const Environment& environment) {
    const Scheduler* scheduler = scheduler_of_job(environment);
    return scheduler != nullptr ? scheduler->job_id(environment).value_or("") : "";
}

std::optional<LaterTask> find_later_task(const Starter* starter, const Environment& environment) {
    for (const Scheduler* scheduler : schedulers) {
        if (scheduler->starter == starter && scheduler->later_task != nullptr)
            return scheduler->later_task(environment);
    }
    return std::nullopt;
}

std::vector<std::string> starter_names() {
    std::vector<std::string> names;
    for (const Starter* starter : all_starters()) names.emplace_back(starter->name);
    return names;
}

const Starter& find_starter(std::string_view name) {
    for (const Starter* starter : all_starters()) {
        if (starter->name == name) return *starter;
    }
    reject_input("there is no starter {}; use one of {}", quote(name), join(starter_names(), ", "));
}

}  // namespace dlaunch
