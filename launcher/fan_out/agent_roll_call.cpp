#include "launcher/fan_out/agent_roll_call.hpp"

namespace dlaunch {

AgentRollCall::AgentRollCall(int agents, int members, const Recovery& recovery)
    : resilient_{recovery.expects_losses()}, least_{recovery.elastic() ? recovery.least_members : members} {
    for (int node = 0; node < agents; ++node) missing_.insert(node);
}

bool AgentRollCall::arrive(int node, bool returning) {
    const bool expected = missing_.erase(node) > 0 || (resilient_ && (returning || !present_.contains(node)));
    if (expected) present_.insert(node);
    return expected;
}

bool AgentRollCall::can_do_without(const std::set<int>& nodes) {
    if (!resilient_) return false;
    for (const int node : nodes) {
        missing_.erase(node);
        present_.erase(node);
    }
    return started_ ? !present_.empty() : present() + (overdue_ ? 0 : std::ssize(missing_)) >= least_;
}

}  // namespace dlaunch
