#include "agent/peer_agent.hpp"

#include <csignal>

#include "agent/agent.hpp"
#include "agent/io/stdin_reader.hpp"
#include "agent/process/job_signals.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "agent/report/exit_sequence.hpp"
#include "common/os/random.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

class PeerAgent {
public:
    PeerAgent(const AgentSpec& spec, const Environment& environment, ReportFiles files)
        : console_{loop_, [this](const StopRequest& request) { stop(request); }},
          signals_{loop_,
                   [this](StopRequest request) {
                       request.may_leave = true;
                       stop(request);
                   },
                   [this](const SignalRanks& order) { agent_.signal_ranks(order); }, spec.stop_signals},
          stdin_reader_{loop_, [this](const Input& input) { agent_.take_input(input); }},
          agent_{loop_,
                 keeper_,
                 console_,
                 spec,
                 survey_node(spec, environment),
                 make_context(spec, files.started),
                 {.done = [this](const Verdict& verdict) { finish(verdict); },
                  .status = [this](const RankStatus& status) { control_.pass_on(status); }}},
          exit_{loop_, console_, spec.shutdown_timeout, std::move(files)},
          control_{loop_,
                   spec,
                   "agent",
                   spec.rendezvous.hosts.empty() ? random_hex(8)
                                                 : fmt::format("{} {} {}", spec.job_id, spec.rendezvous.hosts.front(),
                                                               spec.rendezvous.ports.front()),
                   {.describe = [this](JobSummary& summary) { agent_.fill_in(summary); },
                    .ask = [this](const Query& query) { return agent_.ask(query); },
                    .stop = [this](const StopRequest& request) { stop(request); }}} {}

    int run() {
        loop_.run();
        return exit_.exit_code();
    }

private:
    AgentContext make_context(const AgentSpec& spec, TimePoint started) {
        AgentContext context{.terminal = find_terminal(), .started = started};
        if (!spec.rendezvous.secret.empty()) context.key.emplace(spec.rendezvous.secret);
        if (context.terminal) context.want_input = [this] { stdin_reader_.request(); };
        return context;
    }

    void stop(const StopRequest& request) {
        exit_.told_to_stop(request);
        agent_.stop(request);
    }

    void finish(const Verdict& verdict) {
        using enum ExitSequence::Verbosity;
        const AgentSpec& spec = agent_.spec();
        ExitSequence::Verbosity verbosity = agent_.speaks_for_node() || !agent_.has_run() ? one_line : silent;
        if ((verdict.lead && verdict.of_job) || (verbosity == one_line && !(spec.shares_output && verdict.of_job)))
            verbosity = whole;
        // After the other agents have had their say, so that the report comes last.
        agent_.when_free_to_exit([this, verdict, verbosity] {
            exit_.announce(agent_.spec().job_id, verdict, agent_.progress(), verbosity);
            exit_.leave();
        });
    }

    Keeper keeper_;
    EventLoop loop_;
    Console console_;
    JobSignals signals_;
    StdinReader stdin_reader_;
    Agent agent_;
    ExitSequence exit_;
    ControlPort control_;
};

}  // namespace

int run_peer_agent(const AgentSpec& spec, const Environment& environment, ReportFiles files) {
    hold_job_signals(spec.stop_signals);
    return PeerAgent{spec, environment, std::move(files)}.run();
}

}  // namespace dlaunch
