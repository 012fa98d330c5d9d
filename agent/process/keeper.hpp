#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "agent/process/keeper_messages.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// The agent's end of its keeper process. The two watch each other, and both are subreapers: whichever
/// survives ends every process of the job and removes the scratch folder.
class Keeper {
public:
    /// Forks. Call it before any thread exists, and before opening what the keeper should not hold.
    Keeper();
    ~Keeper() { dismiss(); }
    Keeper(const Keeper&) = delete;
    Keeper& operator=(const Keeper&) = delete;

    /// For the ranks' error and heartbeat files.
    [[nodiscard]] const std::string& scratch_folder() const { return scratch_folder_; }

    /// The stream of the keeper's messages. It closes if the keeper dies.
    [[nodiscard]] UniqueFd take_reports() { return std::move(reports_); }

    void send(const KeeperMessage& message) const;
    void send(const KeeperMessage& message, const std::vector<int>& descriptors) const;

    /// Returns when the keeper and every process of the job are gone.
    void dismiss();
    /// The same, for a keeper that no longer answers.
    void kill();

private:
    [[nodiscard]] bool belongs_to_job(pid_t child) const;

    /// Children that the process had before it became dlaunch, as after `tensorboard & exec dlaunch`.
    std::vector<pid_t> inherited_children_;
    std::string scratch_folder_;
    pid_t pid_ = 0;
    UniqueFd commands_;
    UniqueFd reports_;
};

}  // namespace dlaunch
