#pragma once

#include <optional>

#include "agent/daemon_finder.hpp"
#include "agent/keeper.hpp"
#include "agent/lifecycle.hpp"
#include "agent/prober.hpp"
#include "agent/rank_output.hpp"
#include "agent/rank_store.hpp"
#include "agent/survey.hpp"

namespace dlaunch {

/// How an agent was started, beyond what its spec says.
struct AgentContext {
    Environment environment;
    std::optional<Key> key;
    /// Where ranks start; empty for where the agent did.
    std::string directory;
    std::optional<unsigned> umask;
    /// The launcher calls the roll, and shares the job's news among its agents.
    bool under_launcher = false;
};

/// Runs one node's part of a job: it feeds a Lifecycle with events and carries out its actions.
class Agent {
public:
    /// `done` is called once, when no rank is left and all their output is with the outlet.
    Agent(EventLoop& loop, Keeper& keeper, Outlet& outlet, AgentSpec spec, AgentContext context,
          std::function<void(const Verdict&)> done);

    void stop(const StopRequest& request);
    void nudge(const NudgeRanks& order) const { keeper_.send(order); }
    void abort(const Verdict& verdict, Duration grace);

    /// Of the agents that share an output, one speaks for the job.
    [[nodiscard]] bool speaks_for_job() const;

    [[nodiscard]] bool has_run() const { return lifecycle_.has_run(); }

    /// Calls back when an embedded daemon, if there is one, is no longer needed by the other nodes.
    void when_free_to_exit(Callback done);

private:
    void connected(std::unique_ptr<Link> link, bool standing);
    void hear_keeper(const KeeperMessage& message);
    void lose_keeper(const std::string& how);
    void ranks_ended();

    /// Carries out what the last event led to.
    void act();
    void perform(const action::Send& send);
    void perform(const action::Dial& dial);
    void perform(const action::Say& say);
    void perform(const action::Exit& exit);
    void perform(const RollCall& roll_call);
    void perform(const Note& note);
    void perform(const OpenStore& order);
    void perform(const Probe& order);
    void perform(const FreePort& order);
    void perform(const Round& round);
    void perform(const StopRanks& order);
    void perform(const Lease& lease) const { keeper_.send(lease); }
    /// Says what the user may not expect of the job.
    void introduce(const Placement& placement);
    void spawn_ranks(const Round& round);

    EventLoop& loop_;
    Keeper& keeper_;
    Outlet& outlet_;
    AgentSpec spec_;
    AgentContext context_;
    std::function<void(const Verdict&)> done_;
    Survey survey_;
    Lifecycle lifecycle_;
    DaemonFinder finder_;
    std::unique_ptr<Link> daemon_link_;
    Link keeper_link_;
    bool keeper_lost_ = false;
    std::optional<RankStore> store_;
    std::optional<Prober> prober_;
    RankOutput output_;
    Timer clock_;
    Timer keeper_deadline_;
};

}  // namespace dlaunch
