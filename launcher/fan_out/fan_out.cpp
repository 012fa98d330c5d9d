#include "launcher/fan_out/fan_out.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "agent/io/stdin_reader.hpp"
#include "agent/node/descriptor_needs.hpp"
#include "agent/process/job_signals.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "agent/rendezvous/embedded_daemon.hpp"
#include "agent/report/exit_sequence.hpp"
#include "common/failure.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/version.hpp"
#include "launcher/fan_out/agent_links.hpp"
#include "launcher/fan_out/agent_orders.hpp"
#include "launcher/fan_out/agent_roll_call.hpp"
#include "launcher/fan_out/starter_pool.hpp"
#include "launcher/fan_out/ticket_file.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_count = 500ms;
/// A count takes time in proportion to the job, so not every arrival gets its own.
constexpr Duration count_interval = 100ms;
constexpr Duration first_roll_call = 2s;
constexpr Duration roll_call_interval = 5s;
/// For an agent whose ranks have ended to send its last output, and for a starter to notice that it has exited.
constexpr Duration excerpt = 3s;

class FanOut {
public:
    FanOut(const Plan& plan, const Options& options, const Environment& environment, ReportFiles files)
        : plan_{plan},
          started_{files.started},
          orders_{plan, environment},
          key_{orders_.secret()},
          console_{loop_, [this](const StopRequest& request) { stop(request); }},
          exit_{loop_, console_, plan.spec.shutdown_timeout, std::move(files)},
          signals_{loop_, [this](const StopRequest& request) { stop(request); },
                   [this](const SignalRanks& order) { links_.tell_all(order); }, plan.spec.stop_signals},
          stdin_reader_{loop_, [this](const Input& input) { links_.tell(input_node_, input); }},
          daemon_{loop_,
                  orders_.open_port(),
                  key_,
                  {.only_job = plan.spec.job_id,
                   .expected_hosts = names_of(plan.hosts),
                   .on_verdict = [this](const auto&, const auto&, const Verdict& verdict) { daemon_decided(verdict); }},
                  [this](const std::string& line) { console_.say(line); }},
          links_{loop_,
                 console_,
                 names_of(plan.hosts),
                 plan.spec.heartbeat_timeout,
                 {.present = [this](int node, const AgentArrival& present) { return welcome(node, present); },
                  .ended = [this](const std::optional<AgentLinks::Ending>& ending) { agent_ended(ending); },
                  .message = [this](int node, const LaunchMessage& message) { hear(node, message); }}},
          starters_{
              loop_,
              plan,
              environment,
              raise_descriptor_limit(),
              {.failed = [this](const Verdict& verdict, const std::set<int>& nodes) { starter_failed(verdict, nodes); },
               .emptied = [this] { leave_if_done(); }}},
          control_{loop_,
                   plan.spec,
                   "launcher",
                   orders_.identity(),
                   {.describe = [this](JobSummary& summary) { fill_in(summary); },
                    .ask = [this](const Query& query) { return links_.tell_any(query); },
                    .stop = [this](const StopRequest& request) { stop(request); }}},
          roll_call_{static_cast<int>(plan.hosts.size()), plan.spec.members, plan.spec.recovery} {
        daemon_.server()->offer(Service::launcher, [this, needs = plan.spec.needs](Client client) {
            if (client.has_key && client.require(needs)) links_.adopt(client.welcome());
        });

        StarterInput input = starter_input(plan, options, environment, orders_.executable());
        if (plan.starter->needs_ticket_file) {
            input.ticket_file = ticket_file_.emplace(orders_.ticket(false), environment, orders_.directory()).path();
        }
        std::vector<StarterCommand> commands = plan.starter->commands(input);
        const int links_per_agent = options.daemon ? 1 : 2;
        require_descriptors({.for_agents = links_per_agent * std::ssize(plan.hosts) + std::ssize(commands)});
        starters_.start(std::move(commands), [this](const StarterCommand& command) {
            return command.direct || !plan_.starter->needs_ticket_file ? orders_.ticket(command.direct) : "";
        });
        key_.prepare();  // While the starters are busy.
        if (!verdict_) call_roll();
    }

    int run() {
        loop_.run();
        return exit_.exit_code();
    }

private:
    /// After every arrival, and every second for a terminal's live count.
    void call_roll() {
        const TimePoint now = Clock::now();
        if (ending_ || !roll_call_.gathering() || (now >= join_deadline_ && roll_call_.enough_have_come())) {
            roll_call_timer_.cancel();
            console_.show_count("", true);
            return;
        }
        const bool too_early = now < std::min(next_count_, join_deadline_);
        roll_call_timer_.at(std::min({too_early ? next_count_ : now + 1s,
                                      next_roll_call_ > now ? next_roll_call_ : never, join_deadline_}),
                            [this] { call_roll(); });
        if (too_early) return;
        next_count_ = now + count_interval;

        const std::set<int>& missing = roll_call_.missing();
        const std::string words = starters_.latest_words();
        const std::string status =
            fmt::format("{} of {} nodes joined; missing: {}{}", roll_call_.present(), plan_.hosts.size(),
                        list_some(names_of(plan_.hosts, missing)), words.empty() ? "" : fmt::format(" ({})", words));
        if (now >= join_deadline_) {
            end_with(
                {exit_code::deadline, fmt::format("--join-timeout passed: {}; check that {} can start a program there",
                                                  status, plan_.starter->name)});
            return;
        }
        const bool fleeting = now < next_roll_call_;
        if (!fleeting) next_roll_call_ = now + roll_call_interval;
        const Duration waited = std::chrono::round<std::chrono::seconds>(now - started_);
        if (plan_.spec.verbosity >= 0)
            console_.show_count(fmt::format("waiting for {}: {}", describe(waited), status), fleeting);
    }

    std::optional<Launch> welcome(int node, const AgentArrival& present) {
        if (verdict_ || !roll_call_.arrive(node, present.returning)) return std::nullopt;
        if (roll_call_.missing().empty()) ticket_file_.reset();
        call_roll();
        starters_.agent_called(node);
        if (!are_compatible(present.version, version)) {
            end_with(
                {exit_code::cannot_run, fmt::format("{} has dlaunch {} but {} has {}; install the same on every node",
                                                    plan_.hosts[static_cast<std::size_t>(node)].name,
                                                    printable(present.version), this_host(), version)});
            return std::nullopt;
        }
        // Just after the launcher's own deadline, which can name the hosts and quote the starter.
        const Duration left = time_until(join_deadline_, Clock::now()) + 250ms;
        Launch launch = orders_.launch(node, plan_.spec.recovery.expects_losses() ? plan_.spec.join_timeout : left);
        launch.phases = {{"start_agent", (Clock::now() - started_) / 1us}};
        if (present.returning) launch.spec.node_rank.reset();
        return launch;
    }

    void hear(int node, const LaunchMessage& message) {
        std::visit(Overloaded{[&](const InputWanted&) {
                                  input_node_ = node;
                                  stdin_reader_.request();
                              },
                              [&](const Progress& progress) { note_progress(node, progress); },
                              [&](const RankStatus& status) { control_.pass_on(status); }, [](const auto&) {}},
                   message);
    }

    void note_progress(int node, Progress progress) {
        if (progress.attempt == progress_.attempt) progress_.between_rounds |= progress.between_rounds;
        if (progress.between_rounds || progress.attempt < progress_.attempt ||
            (progress.attempt == progress_.attempt && node != 0))
            return;
        if (progress.attempt > 0 && !progress_.phases.empty()) progress.phases = progress_.phases;
        progress_ = std::move(progress);
        roll_call_.job_started();
        call_roll();
    }

    void fill_in(JobSummary& summary) const {
        summary.state = progress_.attempt < 0 || progress_.between_rounds ? "waiting" : "running";
        if (ending_ || stopped_) summary.state = "stopping";
        summary.progress = progress_;
    }

    void stop(const StopRequest& request) {
        exit_.told_to_stop(request);
        if (!stopped_) stopped_ = stop_verdict(request);
        impatient_ |= request.kill;
        links_.tell_all(request);
        if (roll_call_.gathering()) end_with(*stopped_);
        // The agents may be cut off from a standing daemon, or silent, and then no verdict would ever come.
        if (!patience_.pending() || request.kill) wait_for_links(request.kill ? excerpt : grace());
    }

    void daemon_decided(const Verdict& verdict) {
        decided_ = true;
        if (!ended_here_) verdict_ = verdict;
        end_with(verdict);
        wait_for_links(excerpt);
    }

    void starter_failed(const Verdict& verdict, const std::set<int>& nodes) {
        if (ending_ || nodes.empty() || !roll_call_.can_do_without(nodes)) {
            end_with(verdict);
        } else if (plan_.spec.verbosity >= 0) {
            console_.say(fmt::format("warning: {}\nthe job goes on without it", verdict.reason));
        }
    }

    void agent_ended(const std::optional<AgentLinks::Ending>& ending) {
        if (ending && ending->lost) warn_of_lost_output({ending->node});
        if (ending && (ending_ || ending->verdict.of_job || !roll_call_.can_do_without({ending->node}))) {
            end_with(ending->verdict);
        } else if (ending && !ending->lost && ending->verdict.exit_code < exit_code::of_signal(0)) {
            // The daemon tells of nodes that were lost or told to stop.
            console_.say("warning: " + ending->verdict.reason);
        }
        leave_if_done();
    }

    /// A job that has succeeded has no report that could tell of these nodes.
    void warn_of_lost_output(const std::set<int>& nodes) {
        if (nodes.empty() || !verdict_ || verdict_->exit_code != 0) return;
        console_.say(
            fmt::format("warning: every rank succeeded, but then the agent on {} was lost; the end of its output may "
                        "be missing, so check that host",
                        list_some(names_of(plan_.hosts, nodes))));
    }

    /// The first verdict ends the job on every node, also on those that the daemon cannot tell.
    void end_with(const Verdict& verdict) {
        if (std::exchange(ending_, true)) return;
        if (!verdict_) verdict_ = verdict;
        // Before every agent has come, the daemon knows less than the launcher does.
        ended_here_ = roll_call_.gathering() && !decided_;
        roll_call_timer_.cancel();
        starters_.cancel_pending();
        links_.tell_all(verdict);
        wait_for_links(roll_call_.gathering() ? excerpt : grace());
        soon_.soon([this] { leave_if_done(); });
    }

    [[nodiscard]] Duration grace() const { return plan_.spec.shutdown_timeout + 3 * excerpt; }

    void wait_for_links(Duration patience) {
        if (announced_) return;
        static_cast<void>(links_.take_activity());  // Only what happens from now on counts.
        patience_.after(patience, [this] {
            // Output that is still flowing, or waiting for its reader, is worth waiting for.
            if (links_.take_activity() && !impatient_ && (!stopped_ || ++extensions_ <= most_extensions())) {
                wait_for_links(excerpt);
                return;
            }
            if (!verdict_) verdict_ = stopped_;
            warn_of_lost_output(links_.close_all());
            leave_if_done();
        });
    }

    [[nodiscard]] std::int64_t most_extensions() const { return plan_.spec.shutdown_timeout / excerpt; }

    void leave_if_done() {
        if (!verdict_ || !links_.empty()) return;
        if (!std::exchange(announced_, true)) {
            const bool stop_wins = stopped_ && stopped_->exit_code != verdict_->exit_code;
            exit_.announce(plan_.spec.job_id, stop_wins ? *stopped_ : *verdict_, progress_,
                           ExitSequence::Verbosity::whole);
            ticket_file_.reset();
            starters_.end_disposable();
            // Other starters are signalled last and only if they linger: TERM to srun kills its tasks without grace.
            patience_.after(excerpt, [this] {
                starters_.signal_all(SIGTERM);
                starters_.signal_all(SIGCONT);
                patience_.after(excerpt, [this] { exit_.leave(); });
            });
        }
        if (starters_.empty()) exit_.leave();
    }

    const Plan& plan_;
    TimePoint started_;
    AgentOrders orders_;
    Key key_;
    EventLoop loop_;
    Console console_;
    ExitSequence exit_;
    JobSignals signals_;
    StdinReader stdin_reader_;
    EmbeddedDaemon daemon_;
    AgentLinks links_;
    StarterPool starters_;
    ControlPort control_;
    AgentRollCall roll_call_;
    std::optional<TicketFile> ticket_file_;

    TimePoint join_deadline_ = started_ + plan_.spec.join_timeout;
    TimePoint next_count_ = started_ + first_count;
    TimePoint next_roll_call_ = started_ + first_roll_call;
    int input_node_ = 0;
    Progress progress_;
    std::optional<Verdict> verdict_;
    std::optional<Verdict> stopped_;
    bool decided_ = false;
    bool ending_ = false;
    bool ended_here_ = false;
    bool impatient_ = false;
    bool announced_ = false;
    std::int64_t extensions_ = 0;
    Timer roll_call_timer_{loop_};
    Timer patience_{loop_};
    Timer soon_{loop_};
};

}  // namespace

int run_fan_out(const Plan& plan, const Options& options, const Environment& environment, ReportFiles files) {
    hold_job_signals(plan.spec.stop_signals);
    return FanOut{plan, options, environment, std::move(files)}.run();
}

}  // namespace dlaunch
