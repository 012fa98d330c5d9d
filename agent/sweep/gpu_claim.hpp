#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/plan/survey.hpp"
#include "agent/sweep/claim_board.hpp"
#include "agent/sweep/gpu_choice.hpp"

namespace dlaunch {

/// Claims an agent's GPUs among those of the host's other jobs. Its calls block, and are for one thread at a time.
class GpuClaim {
public:
    /// `environment` gives the agent's variables, without the user's additions.
    GpuClaim(const AgentSpec& spec, ClaimSlot slot, std::function<Environment()> environment);

    /// For the survey: gives the GPUs to use. A later survey gets the same, once they are held.
    [[nodiscard]] GpuGrant take(const GpuDemand& demand, NodeReport& report);
    /// For a job that `must_wait`.
    void try_again();

    /// It does not fit, and has claimed nothing.
    [[nodiscard]] bool must_wait() const { return may_wait_ && is_possible() && !choice_.holders.empty(); }
    /// "2 GPUs, with 1 of 4 free; the rest is held by job ...".
    [[nodiscard]] std::string describe_lack() const;
    /// The claims that were there at the last try.
    [[nodiscard]] const std::vector<Claim>& others() const { return others_; }
    /// For the launcher. Empty if the survey has not come to the GPUs, or the job uses none.
    [[nodiscard]] const std::optional<GpuUse>& use() const { return use_; }

private:
    /// Returns all the GPUs that the node has to share out, of which the user may have chosen a few.
    std::vector<std::string> make_request(const GpuDemand& demand);
    /// If not, no wait would help, and the checks say so at once.
    [[nodiscard]] bool is_possible() const { return oversubscribe_ || request_.needed <= std::ssize(entries_); }

    ClaimSlot slot_;
    std::function<Environment()> environment_;
    std::string scheduler_job_;
    std::string holder_;
    bool may_wait_;
    bool oversubscribe_;
    bool has_slots_;
    GpuRequest request_;
    /// The request's GPUs, as a variable lists them.
    std::vector<std::string> entries_;
    GpuChoice choice_;
    std::vector<Claim> others_;
    std::optional<GpuUse> use_;
};

}  // namespace dlaunch
