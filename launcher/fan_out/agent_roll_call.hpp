#pragma once

#include <set>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// Which of a launcher's agents have come and which have gone, and whether that ends the job. Once the job has
/// started, its size is the daemon's concern.
class AgentRollCall {
public:
    AgentRollCall(int agents, int members, const Recovery& recovery);

    /// False for an agent that is not expected.
    [[nodiscard]] bool arrive(int node, bool returning);
    /// Counts these nodes as gone, and says whether the job can go on.
    [[nodiscard]] bool can_do_without(const std::set<int>& nodes);
    /// Those that are still missing may come, but the job no longer counts on them.
    void deadline_passed() { overdue_ = true; }
    void job_started() { started_ = true; }

    /// The job is still waiting for somebody.
    [[nodiscard]] bool gathering() const { return !missing_.empty() && !started_; }
    [[nodiscard]] bool enough_have_come() const { return present() >= least_; }
    [[nodiscard]] const std::set<int>& missing() const { return missing_; }
    [[nodiscard]] int present() const { return static_cast<int>(present_.size()); }

private:
    bool resilient_;
    int least_;
    bool overdue_ = false;
    bool started_ = false;
    std::set<int> missing_;
    std::set<int> present_;
};

}  // namespace dlaunch
