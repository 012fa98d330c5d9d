#pragma once

#include "common/net/link.hpp"
#include "common/os/child_process.hpp"
#include "launcher/roles/role_messages.hpp"
#include "launcher/roles/role_plan.hpp"

namespace dlaunch {

/// The supervisor's end of one attempt of one role: a child that runs it as an ordinary job.
class RoleProcess {
public:
    struct Handlers {
        /// Gets Output, Note, RollCall and RanksRun.
        std::function<void(const RoleMessage&)> message;
        /// The process has exited, and all that it sent has been handled. This may destroy the object.
        std::function<void(RoleOutcome)> ended;
    };

    /// Runs the role's plan with `spec` in place of its own. Throws a Failure.
    RoleProcess(EventLoop& loop, const PlannedRole& role, AgentSpec spec, const Environment& environment,
                Handlers handlers);

    /// A process that has not ended well after the ranks' grace period is killed.
    void stop(const StopRequest& request);
    void signal_ranks(const SignalRanks& order) { send(order); }
    void hold(HoldOutput hold);
    /// Call it at each SIGCHLD.
    void check_exit();

private:
    RoleProcess(EventLoop& loop, std::pair<UniqueFd, UniqueFd> sockets, const Environment& environment);

    void send(const RoleMessage& message);
    void receive(std::string_view body);
    void read_errors();
    void lose_patience();
    void finish();

    ChildProcess child_;
    std::unique_ptr<Link> link_;
    Watch errors_watch_;
    Timer deadline_;
    Timer ending_;
    Handlers handlers_;
    Duration patience_{};
    HoldOutput held_;
    /// The end of what it has printed past its console, as when it crashes.
    std::string errors_;
    std::optional<RoleOutcome> outcome_;
};

}  // namespace dlaunch
