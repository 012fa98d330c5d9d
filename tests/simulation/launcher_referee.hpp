#pragma once

#include <map>

#include "launcher/fan_out/link_table.hpp"
#include "tests/simulation/referee.hpp"

namespace dlaunch::simulation {

/// Watches a launcher and the processes that it starts, and throws a Violation when one of its promises is broken.
class LauncherReferee {
public:
    /// `job` watches the same world.
    explicit LauncherReferee(Referee& job) : job_{job} {}

    void admitted(int node, AgentLinkId link);
    void link_closed(AgentLinkId link);
    void told_to_stop(const StopRequest& request, TimePoint now);
    /// The launcher has decided to end the job. `awaited`: the nodes whose agents have not called.
    void began_to_end(const std::vector<int>& awaited);
    /// The daemon in the launcher's own process has.
    void daemon_decided(const Verdict& verdict);
    void announced(const Verdict& verdict);
    void node_told_to_stop() { node_stopped_ = true; }
    void warned();
    /// It follows `announced`. `saved`: some ranks have stopped at the warning, with work left.
    void requeue_decided(bool requeues, bool saved) const;
    void limit_reached() const;
    /// `thawed`: when the launcher was last frozen until.
    void launcher_exited(TimePoint now, TimePoint thawed);
    void launcher_killed(TimePoint now) { gone_at_ = now; }
    /// `unhindered`: since when the node has had an agent that is neither frozen nor cut off.
    void process_exited(int node, TimePoint now, TimePoint unhindered) const;
    /// Long after the last mishap.
    void world_ended() const;

    [[nodiscard]] const std::optional<Verdict>& verdict() const { return announced_; }

private:
    struct Stop {
        int exit_code = 0;
        TimePoint at;
        bool for_time_limit = false;
    };

    Referee& job_;
    /// The open link of each node that has been given a Launch.
    std::map<int, AgentLinkId> launched_;
    std::optional<Stop> stop_;
    /// The launcher ended the job for a reason of its own, before every agent had called.
    bool cancelled_ = false;
    bool warned_ = false;
    bool node_stopped_ = false;
    std::optional<int> daemons_code_;
    std::optional<Verdict> announced_;
    std::optional<TimePoint> gone_at_;
};

}  // namespace dlaunch::simulation
