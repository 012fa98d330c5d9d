#pragma once

#include <functional>
#include <memory>

#include "agent/node/scratch_folder.hpp"
#include "agent/sweep/claim_board.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// The agent's end of its keeper process. The two watch each other, and both are subreapers: whichever
/// survives ends every process of the job and removes the scratch folder.
class Keeper {
public:
    /// Forks. Call it while no other thread can hold a lock, and before opening what the keeper should not hold.
    Keeper();
    /// Waits until the keeper and every process of the job are gone.
    ~Keeper();
    Keeper(const Keeper&) = delete;
    Keeper& operator=(const Keeper&) = delete;

    /// For the ranks' error and heartbeat files. The agent creates it, as part of its survey.
    [[nodiscard]] const ScratchFolder& scratch_folder() const;

    /// For the claim of the ranks' GPUs. It lasts until they are gone, whichever of the two is killed.
    [[nodiscard]] const ClaimSlot& claim_slot() const;

    /// Continues it if somebody has stopped it. Not to be called once it is being ended.
    void wake() const;

    /// The socket that the keeper reads. It stays open for as long as this object exists.
    [[nodiscard]] int commands() const;
    /// The stream of the keeper's messages. It closes if the keeper dies.
    [[nodiscard]] UniqueFd take_reports() { return std::move(reports_); }

    enum class Ending { orderly, killed };
    /// A call that blocks until the keeper and every process of the job are gone. Any thread may make it.
    [[nodiscard]] std::function<void()> ender(Ending ending) const;

private:
    struct Process;

    std::shared_ptr<Process> process_;
    UniqueFd reports_;
};

}  // namespace dlaunch
