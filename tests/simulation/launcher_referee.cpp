#include "tests/simulation/launcher_referee.hpp"

#include "agent/time_limit/time_limit.hpp"
#include "common/failure.hpp"

namespace dlaunch::simulation {
namespace {

// With the scenarios' --shutdown-timeout of 5 s and --heartbeat-timeout of 8 s.
/// The wait for a verdict and the wait for the links (14 s each), the daemon's late word (3 s) and the starters (6 s).
constexpr Duration longest_stop = 37s;
/// Six heartbeat intervals (12 s), the ranks' end (5 s), and a call to the launcher that gets no answer (11 s).
constexpr Duration longest_orphan = 28s;

}  // namespace

void LauncherReferee::admitted(int node, AgentLinkId link) {
    require(launched_.emplace(node, link).second, "node {} is launched twice at once", node);
    require(!announced_, "node {} is launched after the verdict", node);
}

void LauncherReferee::link_closed(AgentLinkId link) {
    std::erase_if(launched_, [&](const auto& entry) { return entry.second == link; });
}

void LauncherReferee::told_to_stop(const StopRequest& request, TimePoint now) {
    if (stop_ || announced_) return;
    stop_ = Stop{exit_code::of_signal(request.signal), now, request.host == TimeLimit::stop_request().host};
}

void LauncherReferee::began_to_end(const std::vector<int>& awaited) {
    cancelled_ = !awaited.empty() && !daemons_code_;
    // A job that has started and then loses the nodes that it needs does not wait for one that has never called.
    if (job_.rounds() == 0) return;
    for (const int node : awaited) job_.mishap(Mishap::Kind::host_dies, node);
}

void LauncherReferee::daemon_decided(const Verdict& verdict) {
    if (!cancelled_) daemons_code_ = verdict.exit_code;
}

void LauncherReferee::announced(const Verdict& verdict) {
    require(!announced_, "the launcher gives a second verdict");
    require(launched_.empty(), "the launcher gives its verdict while an agent may still send output");
    announced_ = verdict;
    const int code = verdict.exit_code;
    require(code == 0 || !verdict.reason.empty(), "the launcher exits {} and gives no reason", code);
    if (stop_) {
        require(code == stop_->exit_code, "the launcher was told to stop, but exits {}", code);
        return;
    }
    require(code == daemons_code_.value_or(code), "the launcher exits {}, which is not its daemon's verdict", code);
    require(!verdict.of_job || (job_.verdict() && job_.verdict()->exit_code == code),
            "the launcher exits {}, which is not the job's outcome", code);
    require(code != 0 || job_.has_succeeded(), "the launcher exits 0, but the job has not succeeded");
    require(code == 0 || !job_.should_succeed(), "the job could have succeeded, but the launcher says: {}",
            verdict.reason);
}

void LauncherReferee::warned() { require(!std::exchange(warned_, true), "the ranks are warned twice of one limit"); }

void LauncherReferee::requeue_decided(bool requeues, bool saved) const {
    const bool has_succeeded = announced_ && announced_->exit_code == 0;
    const bool was_stopped_for_it = stop_ && stop_->for_time_limit;
    // Somebody's stop on a node may reach the daemon first, and then it counts.
    const bool has_work_left = (was_stopped_for_it && !node_stopped_) || (has_succeeded && saved);
    require(requeues || !has_work_left, "a job with work left is not requeued");
    require(!requeues || was_stopped_for_it || (has_succeeded && warned_),
            "a job is requeued that has failed, was stopped, or had finished before the warning");
}

void LauncherReferee::limit_reached() const {
    require(gone_at_ || !job_.has_only_restarted(), "the job runs into its time limit");
}

void LauncherReferee::launcher_exited(TimePoint now, TimePoint thawed) {
    require(announced_.has_value(), "the launcher exits without a verdict");
    require(!stop_ || now <= std::max(stop_->at, thawed) + longest_stop, "the launcher takes too long to stop");
    gone_at_ = now;
}

void LauncherReferee::process_exited(int node, TimePoint now, TimePoint unhindered) const {
    require(!gone_at_ || now <= std::max(*gone_at_, unhindered) + longest_orphan,
            "the agent on node {} outlives the launcher for too long", node);
}

void LauncherReferee::world_ended() const { require(gone_at_.has_value(), "the launcher never ends"); }

}  // namespace dlaunch::simulation
