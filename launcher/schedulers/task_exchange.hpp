#pragma once

#include <memory>
#include <optional>

#include "common/os/helper_process.hpp"
#include "launcher/schedulers/process_manager.hpp"
#include "launcher/schedulers/task_group.hpp"

namespace dlaunch {

/// Lets mpirun's tasks tell each other, through mpirun itself, what their variables do not say: where the first
/// task is, and whether some other node has several. They agree on a job id and a key on the way.
/// Flux offers the same service as MPICH's mpirun.
class TaskExchange {
public:
    /// `environment` is the one that ranks will inherit, and may have to be amended.
    TaskExchange(Environment& environment, Duration timeout) : environment_{environment}, timeout_{timeout} {}
    /// Ends the session with mpirun, so keep this object until the ranks have ended.
    ~TaskExchange();
    TaskExchange(const TaskExchange&) = delete;
    TaskExchange& operator=(const TaskExchange&) = delete;

    /// Leaves the group as it is if mpirun offers no such service. Throws a Failure if it breaks down.
    void consult(TaskGroup& tasks);

private:
    /// Returns the number of tasks on this node, a comma, and the first task's announcement.
    [[nodiscard]] std::string converse(TaskGroup tasks);
    [[nodiscard]] std::string await_answer(HelperProcess& helper, const TaskGroup& tasks) const;

    Environment& environment_;
    Duration timeout_;
    std::optional<int> pmi_descriptor_;
    std::unique_ptr<ProcessManager> manager_;  ///< Set only within the helper.
    std::optional<HelperProcess> helper_;
};

}  // namespace dlaunch
