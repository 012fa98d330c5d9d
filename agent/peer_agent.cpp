#include "agent/peer_agent.hpp"

#include "agent/agent.hpp"
#include "agent/farewell.hpp"
#include "agent/job_signals.hpp"

namespace dlaunch {
namespace {

class PeerAgent {
public:
    PeerAgent(AgentSpec spec, AgentContext context)
        : console_{loop_, [this](const StopRequest& request) { stop(request); }},
          farewell_{loop_, console_, spec.shutdown_timeout},
          signals_{loop_, [this](const StopRequest& request) { stop(request); },
                   [this](const NudgeRanks& order) { agent_.nudge(order); }},
          agent_{loop_,
                 keeper_,
                 console_,
                 std::move(spec),
                 std::move(context),
                 [this](const Verdict& verdict) { finish(verdict); }} {}

    int run() {
        loop_.run();
        return farewell_.exit_code();
    }

private:
    void stop(const StopRequest& request) {
        farewell_.told_to_stop(request);
        agent_.stop(request);
    }

    void finish(const Verdict& verdict) {
        farewell_.announce(verdict, agent_.speaks_for_job() || !agent_.has_run());
        agent_.when_free_to_exit([this] { farewell_.leave(); });
    }

    Keeper keeper_;
    EventLoop loop_;
    Console console_;
    Farewell farewell_;
    JobSignals signals_;
    Agent agent_;
};

}  // namespace

int run_peer_agent(AgentSpec spec, Environment environment) {
    hold_job_signals();
    AgentContext context{std::move(environment)};
    if (!spec.meeting.secret.empty()) context.key.emplace(spec.meeting.secret);
    return PeerAgent{std::move(spec), std::move(context)}.run();
}

}  // namespace dlaunch
