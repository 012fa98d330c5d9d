#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/os/environment.hpp"

namespace dlaunch {

/// The small key-value service that mpirun offers its tasks. Every method may throw a Failure.
class ProcessManager {
public:
    ProcessManager() = default;
    virtual ~ProcessManager() = default;
    ProcessManager(const ProcessManager&) = delete;
    ProcessManager& operator=(const ProcessManager&) = delete;

    /// Publishes a value. Values are a few hundred bytes at most, without blanks or equals signs.
    virtual void put(const std::string& key, const std::string& value) = 0;
    /// Returns when every task has called it; what they had put can then be read.
    virtual void fence() = 0;
    [[nodiscard]] virtual std::string get(int rank, const std::string& key) = 0;
    /// Which tasks are on which node, as `count_tasks_beside` reads it. Empty if the service does not say.
    [[nodiscard]] virtual std::string process_mapping() { return {}; }
    /// The number of tasks, or 0 if the service does not say.
    [[nodiscard]] virtual int count_tasks() { return 0; }
};

/// How many of `size` tasks are on the node of task `rank`, going by a PMI_process_mapping such as
/// "(vector,(0,2,4),(2,1,1))". Nothing if the text is not one.
[[nodiscard]] std::optional<int> count_tasks_beside(int rank, int size, std::string_view mapping);

/// Connects to the service of MPICH or Intel MPI, over an inherited descriptor. The session stays open for the
/// rank's MPI_Init.
[[nodiscard]] std::unique_ptr<ProcessManager> connect_pmi(int descriptor, int rank);
/// Ends that session. Hydra takes a task that has spoken PMI and exits without this for a crash.
void finalize_pmi(int descriptor);

/// Connects to Open MPI's service, through the site's libpmix. Null if there is no libpmix. It starts threads.
[[nodiscard]] std::unique_ptr<ProcessManager> connect_pmix(const Environment& environment);

}  // namespace dlaunch
