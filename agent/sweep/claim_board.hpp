#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "agent/plan/spec.hpp"
#include "agent/sweep/claim.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// The place for one claim: a file without a name, and an abstract socket whose name says where in /proc that file is.
/// So a claim is on no disk, ends with its holder, and can be read while that is stopped.
///
/// Copies stand for the same place, and any thread may use them. If it cannot be made, its claim is never seen.
class ClaimSlot {
public:
    ClaimSlot();

    /// The claim also lasts for as long as this process, which was forked after the slot was made.
    void share_with(pid_t process) const;
    /// Only the first claim counts.
    void post(const std::string& prefix, Claim claim) const;
    void amend(const GpuUse& use) const;
    void withdraw() const;

private:
    struct State;

    std::shared_ptr<State> state_;
};

/// The claims of the commands on this host that have the same user, scheduler job and TMPDIR.
class ClaimBoard {
public:
    ClaimBoard(const std::string& scheduler_job, const Environment& environment);

    /// Keeps the others from deciding until the result is closed. It gives up, after a few seconds at most, on a
    /// command that was stopped in its turn and on another user who has taken the name.
    [[nodiscard]] UniqueFd take_turn() const;
    /// Leaves out the jobs that this process is inside of.
    [[nodiscard]] std::vector<Claim> read() const;
    void post(const ClaimSlot& slot, Claim claim) const { slot.post(name_ + '-', std::move(claim)); }

private:
    std::string name_;
};

/// "job 1a2b3c4d (pid 4711: train.py --lr 0.1)", for this process.
[[nodiscard]] std::string describe_holder(const AgentSpec& spec);

}  // namespace dlaunch
