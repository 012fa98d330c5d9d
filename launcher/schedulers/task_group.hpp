#pragma once

#include <optional>
#include <string>
#include <vector>

namespace dlaunch {

struct Scheduler;

/// The processes that srun, flux run, pbsdsh or mpirun started together, as seen by this one of them.
struct TaskGroup {
    /// The scheduler that started them, which `find_tasks` fills in.
    const Scheduler* scheduler = nullptr;
    /// The variable that shows this process to be a task, with its value.
    std::string evidence;
    /// An id that is the same in every task, and in no other group. Empty if the variables have none.
    std::string job_id;
    int rank = 0;
    /// The number of tasks, or 0 if the variables do not say.
    int size = 1;
    std::optional<int> local_rank;
    std::optional<int> node;
    int tasks_here = 1;
    /// Some node has several tasks.
    bool crowded = false;
    /// Every task is on this host.
    bool one_host = false;
    /// Each node's name and number of tasks, where known.
    std::vector<std::string> hosts;
    std::vector<int> tasks_per_node;
    /// Names and addresses at which the first task may be found.
    std::vector<std::string> first_task_at;
    /// Why the scheduler may end all tasks when one node fails, and what to do about it. Empty if that is not feared.
    std::string node_failure_warning;
    /// The same for the failure of one rank.
    std::string restart_warning;
    /// Why some tasks may be twins that cannot be told apart, and what to do about it. Empty if none can be.
    std::string twin_warning;

    /// The variables describe only this node, so the tasks must learn the rest through a TaskExchange.
    bool needs_exchange = false;
    /// `tasks_here` is a guess, which the exchange can correct.
    bool tasks_here_is_guess = false;
    /// The key that the tasks agreed on in the exchange.
    std::string secret;
    /// Why the exchange failed, if it did.
    std::string exchange_error;
};

}  // namespace dlaunch
