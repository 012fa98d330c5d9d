#include "launcher/fan_out.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "agent/embedded_daemon.hpp"
#include "agent/farewell.hpp"
#include "agent/job_signals.hpp"
#include "common/failure.hpp"
#include "common/verdicts.hpp"
#include "common/version.hpp"
#include "launcher/agent_links.hpp"
#include "launcher/briefing.hpp"
#include "launcher/starter_pool.hpp"
#include "launcher/ticket_file.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_roll_call = 2s;
constexpr Duration roll_call_interval = 5s;
/// For an agent whose ranks have ended to send its last output, and for a starter to notice that it has exited.
constexpr Duration last_words = 3s;

class FanOut {
public:
    FanOut(const Plan& plan, const Options& options, const Environment& environment)
        : plan_{plan},
          briefing_{plan, environment},
          key_{briefing_.secret()},
          console_{loop_, [this](const StopRequest& request) { stop(request); }},
          farewell_{loop_, console_, plan.spec.shutdown_timeout},
          signals_{loop_, [this](const StopRequest& request) { stop(request); },
                   [this](const NudgeRanks& order) { links_.tell_all(order); }},
          daemon_{loop_,
                  briefing_.open_port(),
                  key_,
                  {.only_job = plan.spec.job_id,
                   .expected_hosts = names_of(plan.hosts),
                   .on_verdict = [this](const std::string&, const Verdict& verdict) { daemon_decided(verdict); }},
                  [this](const std::string& line) { console_.say(line); }},
          links_{loop_,
                 console_,
                 names_of(plan.hosts),
                 plan.spec.heartbeat_timeout,
                 {.present = [this](int node, const Present& present) { return welcome(node, present); },
                  .ended = [this](const std::optional<Verdict>& verdict) { agent_ended(verdict); }}},
          starters_{loop_,
                    plan,
                    environment,
                    raise_descriptor_limit(),
                    {.failed = [this](const Verdict& verdict) { end_with(verdict); },
                     .emptied = [this] { leave_if_done(); }}} {
        for (int node = 0; node < plan.spec.members; ++node) missing_.insert(node);
        daemon_.server()->offer(Service::launcher, [this](Caller caller) {
            if (caller.has_key) links_.adopt(caller.welcome());
        });

        StarterInput input{plan, options.launcher_arguments, environment, briefing_.executable()};
        if (needs_ticket_file(plan.starter)) {
            input.ticket_file =
                ticket_file_.emplace(briefing_.ticket(false), environment, briefing_.directory()).path();
        }
        starters_.start(starter_commands(input), [this](const StarterCommand& command) {
            return command.direct || !needs_ticket_file(plan_.starter) ? briefing_.ticket(command.direct) : "";
        });
        key_.prepare();  // While the starters are busy.
        if (!verdict_) await_agents(first_roll_call);
    }

    int run() {
        loop_.run();
        return farewell_.exit_code();
    }

private:
    void await_agents(Duration interval) {
        roll_call_.at(std::min(Clock::now() + interval, join_deadline_), [this] {
            const std::vector<std::string> hosts = names_of(plan_.hosts, missing_);
            const std::string words = starters_.latest_words();
            const std::string status =
                cat(plan_.hosts.size() - missing_.size(), " of ", plan_.hosts.size(),
                    " nodes joined; missing: ", list_some(hosts), words.empty() ? "" : cat(" (", words, ')'));
            if (Clock::now() >= join_deadline_) {
                end_with({exit_code::deadline, cat("--join-timeout passed: ", status, "; check that ",
                                                   name_of(plan_.starter), " can start a program there")});
                return;
            }
            const Duration waited = std::chrono::round<std::chrono::seconds>(Clock::now() - started_);
            if (plan_.spec.verbosity >= 0) console_.say(cat("waiting for ", describe(waited), ": ", status));
            await_agents(roll_call_interval);
        });
    }

    std::optional<Launch> welcome(int node, const Present& present) {
        if (verdict_ || missing_.erase(node) == 0) return std::nullopt;
        if (missing_.empty()) {
            roll_call_.cancel();
            ticket_file_.reset();
        }
        starters_.agent_called(node);
        if (!are_compatible(present.version, version)) {
            end_with({exit_code::cannot_run,
                      cat(plan_.hosts[static_cast<std::size_t>(node)].name, " has dlaunch ", printable(present.version),
                          " but ", this_host(), " has ", version, "; install the same on every node")});
            return std::nullopt;
        }
        // Just after the launcher's own deadline, which can name the hosts and quote the starter.
        return briefing_.launch(node, time_until(join_deadline_, Clock::now()) + 250ms);
    }

    void stop(const StopRequest& request) {
        farewell_.told_to_stop(request);
        if (!stopped_) stopped_ = stop_verdict(request);
        impatient_ |= request.kill;
        links_.tell_all(request);
        if (!missing_.empty()) end_with(*stopped_);
        // The agents may be cut off from a standing daemon, or silent, and then no verdict would ever come.
        if (!patience_.pending() || request.kill) wait_for_links(request.kill ? last_words : grace());
    }

    void daemon_decided(const Verdict& verdict) {
        decided_ = true;
        if (!ended_here_) verdict_ = verdict;
        end_with(verdict);
        wait_for_links(last_words);
    }

    void agent_ended(const std::optional<Verdict>& verdict) {
        if (verdict) end_with(*verdict);
        leave_if_done();
    }

    /// The first verdict ends the job on every node, also on those that the daemon cannot tell.
    void end_with(const Verdict& verdict) {
        if (std::exchange(ending_, true)) return;
        if (!verdict_) verdict_ = verdict;
        // Before every agent has come, the daemon knows less than the launcher does.
        ended_here_ = !missing_.empty() && !decided_;
        roll_call_.cancel();
        starters_.cancel_pending();
        links_.tell_all(verdict);
        wait_for_links(missing_.empty() ? grace() : last_words);
        soon_.soon([this] { leave_if_done(); });
    }

    [[nodiscard]] Duration grace() const { return plan_.spec.shutdown_timeout + 3 * last_words; }

    void wait_for_links(Duration patience) {
        if (announced_) return;
        static_cast<void>(links_.stirred());  // Only what happens from now on counts.
        patience_.after(patience, [this] {
            // Output that is still flowing, or waiting for its reader, is worth waiting for.
            if (links_.stirred() && !impatient_ && (!stopped_ || ++extensions_ <= most_extensions())) {
                wait_for_links(last_words);
                return;
            }
            if (!verdict_) verdict_ = stopped_;
            links_.close_all();
            leave_if_done();
        });
    }

    [[nodiscard]] std::int64_t most_extensions() const { return plan_.spec.shutdown_timeout / last_words; }

    void leave_if_done() {
        if (!verdict_ || !links_.empty()) return;
        if (!std::exchange(announced_, true)) {
            const bool stop_wins = stopped_ && stopped_->exit_code != verdict_->exit_code;
            farewell_.announce(stop_wins ? *stopped_ : *verdict_, true);
            ticket_file_.reset();
            starters_.end_disposable();
            // Other starters are signalled last and only if they linger: TERM to srun kills its tasks without grace.
            patience_.after(last_words, [this] {
                starters_.signal_all(SIGTERM);
                starters_.signal_all(SIGCONT);
                patience_.after(last_words, [this] { farewell_.leave(); });
            });
        }
        if (starters_.empty()) farewell_.leave();
    }

    const Plan& plan_;
    Briefing briefing_;
    Key key_;
    EventLoop loop_;
    Console console_;
    Farewell farewell_;
    JobSignals signals_;
    EmbeddedDaemon daemon_;
    AgentLinks links_;
    StarterPool starters_;
    std::optional<TicketFile> ticket_file_;

    TimePoint started_ = Clock::now();
    TimePoint join_deadline_ = started_ + plan_.spec.join_timeout;
    std::set<int> missing_;
    std::optional<Verdict> verdict_;
    std::optional<Verdict> stopped_;
    bool decided_ = false;
    bool ending_ = false;
    bool ended_here_ = false;
    bool impatient_ = false;
    bool announced_ = false;
    std::int64_t extensions_ = 0;
    Timer roll_call_{loop_};
    Timer patience_{loop_};
    Timer soon_{loop_};
};

}  // namespace

int run_fan_out(const Plan& plan, const Options& options, const Environment& environment) {
    hold_job_signals();
    return FanOut{plan, options, environment}.run();
}

}  // namespace dlaunch
