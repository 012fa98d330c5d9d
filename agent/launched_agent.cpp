#include "agent/launched_agent.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "agent/agent.hpp"
#include "agent/launch_messages.hpp"
#include "agent/launched_survey.hpp"
#include "agent/link_heartbeat.hpp"
#include "agent/process/job_signals.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "common/failure.hpp"
#include "common/os/await.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/frame.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/version.hpp"

namespace dlaunch {
namespace {

/// With nobody left to read their output or their result, ranks get only the time to tidy up.
constexpr Duration orphan_grace = 2s;
constexpr Duration pause_between_calls = 1s;

class LaunchedAgent final : public OutputSink {
public:
    /// An agent that returns after being cut off keeps calling until `call_until`.
    LaunchedAgent(std::string node, LaunchTicket& ticket, std::optional<TimePoint> call_until)
        : node_{std::move(node)},
          ticket_{ticket},
          key_{ticket_.secret},
          call_until_{call_until},
          signals_{loop_,
                   [this](StopRequest request) {
                       request.may_leave = true;
                       stop(request);
                   },
                   [this](const SignalRanks& order) { signal_ranks(order); }},
          deadline_{loop_} {
        dialing_.start(call());
    }

    /// Returns for how long to call the launcher again, if the job may take this node back.
    std::optional<Duration> run() {
        loop_.run();
        if (redial_for_ && !link_ && !told_to_stop_ && !was_dismissed_) return redial_for_;
        if (!failure_.empty()) throw Failure{exit_code::cannot_run, failure_};
        return std::nullopt;
    }

    void write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) override {
        send(Output{rank, channel, std::string{bytes}, std::string{prefix}});
    }
    void show_count(const std::string& text, bool fleeting) override {
        if (!text.empty()) send(RollCall{text, fleeting});
    }
    void say(const std::string& text) override { send(Note{text}); }
    [[nodiscard]] bool congested(Channel /*channel*/) const override { return link_ && link_->stream().congested(); }

private:
    [[nodiscard]] DialPlan plan_call() const {
        DialPlan plan{.hello = {.service = Service::launcher, .job = ticket_.job_id}, .key = key_, .timeout = 10s};
        // The address that the starter came from is known to work, at least in the other direction.
        const Environment environment = current_environment();
        const std::string came_from = split(lookup(environment, "SSH_CONNECTION")
                                                .value_or(lookup(environment, "SLURM_LAUNCH_NODE_IPADDR").value_or("")),
                                            ' ')
                                          .front();
        for (const std::string& text : ticket_.addresses) {
            if (const auto address = Address::parse(text)) {
                plan.targets.insert(text == came_from ? plan.targets.begin() : plan.targets.end(),
                                    {*address, ticket_.port});
            }
        }
        return plan;
    }

    Async<> call() {
        const auto is_final = [](const DialError& error) { return error.refused || error.nobody_listens(); };
        while (true) {
            DialPlan plan = plan_call();
            Dialed dialed = co_await dial(loop_, std::move(plan));
            if (dialed.link || !(Clock::now() < call_until_) || std::ranges::any_of(dialed.errors, is_final)) {
                connected(std::move(dialed));
                co_return;
            }
            co_await sleep_until(loop_, Clock::now() + pause_between_calls);
        }
    }

    void connected(Dialed dialed) {
        if (!dialed.link) {
            failure_ = fmt::format(
                "{} cannot reach the launcher on {}: {}; with --master-port P the job needs only ports P and P+1 open",
                this_host(), ticket_.launcher_host, describe(dialed.errors));
            loop_.stop();
            return;
        }
        launcher_address_ = dialed.route.peer.address;
        ticket_.addresses = {launcher_address_.text()};  // The only one worth calling again.
        link_ = std::move(dialed.link);
        link_->start(launch_frame_limit, {.frame = [this](std::string_view body) { receive(body); },
                                          .closed = [this](const Transfer& why) { lose_launcher(why.error); },
                                          .drained = [this] { notify_drained(); }});
        send(AgentArrival{node_, std::string{version}, call_until_.has_value()});
        deadline_.after(60s, [this] { lose_launcher("it sent no command"); });
    }

    void receive(std::string_view body) {
        heartbeat_.heard();
        if (is_later_launch_message(body)) return;
        auto message = decode_launch(body);
        if (!message) {
            lose_launcher("it sent a message that this version of dlaunch does not know");
            return;
        }
        std::visit(Overloaded{[&](Launch& launch) { begin(launch); }, [&](StopRequest& request) { stop(request); },
                              [&](SignalRanks& order) { signal_ranks(order); },
                              [&](Input& input) {
                                  if (agent_) agent_->take_input(input);
                              },
                              [&](Query& query) {
                                  if (!agent_ || !agent_->ask(query))
                                      send(RankStatus{.id = query.id, .state = "cut off from its daemon"});
                              },
                              [&](Verdict& verdict) {
                                  was_dismissed_ = true;
                                  abort(verdict, shutdown_timeout_);
                              },
                              [](auto&) {}},
                   *message);
    }

    void begin(Launch& launch) {
        if (agent_ || finished_ || surveying_.pending()) return;
        beat(launch.spec.heartbeat_timeout);
        surveying_.start([launch] { return survey_for_launch(launch); },
                         [this, launch, started = Clock::now()](LaunchedSurvey found) mutable {
                             if (found.failure) finish(*found.failure);
                             if (!finished_) start_agent(launch, std::move(found.survey), started);
                         });
    }

    void start_agent(Launch& launch, Survey survey, TimePoint started) {
        AgentContext context{.directory = launch.directory,
                             .umask = launch.umask,
                             .under_launcher = true,
                             .terminal = launch.terminal,
                             .phases = launch.phases,
                             .started = started,
                             .on_progress = [this](const Progress& progress) { send(progress); }};
        if (launch.has_input) context.want_input = [this] { send(InputWanted{}); };

        Rendezvous& rendezvous = launch.spec.rendezvous;
        if (rendezvous.hosts.empty()) {
            rendezvous.hosts = {launcher_address_.text()};
            rendezvous.ports = {ticket_.port};
            context.key = key_;
        } else if (!rendezvous.secret.empty()) {
            context.key.emplace(rendezvous.secret);
        }
        shutdown_timeout_ = launch.spec.shutdown_timeout;
        signals_.stop_on(launch.spec.stop_signals);
        if (launch.spec.recovery.expects_losses()) redial_for_ = launch.spec.join_timeout;
        const auto status = [this](const RankStatus& part) {
            if (!control_ || !control_->pass_on(part)) send(part);
        };
        open_control_port(agent_.emplace(
            loop_, keeper_, *this, std::move(launch.spec), std::move(survey), std::move(context),
            Agent::Handlers{.done = [this](const Verdict& verdict) { finish(verdict); }, .status = status}));
    }

    void open_control_port(Agent& agent) {
        control_.emplace(loop_, agent.spec(), "agent", ticket_.identity(),
                         ControlPort::Handlers{.describe = [&agent](JobSummary& summary) { agent.fill_in(summary); },
                                               .ask = [&agent](const Query& query) { return agent.ask(query); },
                                               .stop = [this](const StopRequest& request) { stop(request); }});
    }

    void beat(Duration timeout) {
        deadline_.after(LinkHeartbeat::interval(timeout), [this, timeout] {
            if (!heartbeat_.tick()) {
                lose_launcher(fmt::format("no heartbeat for {}", describe(timeout)));
                return;
            }
            if (!congested(Channel::output)) send(Heartbeat{});
            beat(timeout);
        });
    }

    void stop(const StopRequest& request) {
        told_to_stop_ = true;
        if (agent_) {
            agent_->stop(request);
        } else {
            finish(stop_verdict(request));
        }
    }

    void signal_ranks(const SignalRanks& order) {
        if (agent_) agent_->signal_ranks(order);
    }

    void abort(const Verdict& verdict, Duration grace) {
        if (agent_) {
            agent_->abort(verdict, grace);
        } else {
            finish(verdict);
        }
    }

    void lose_launcher(const std::string& why) {
        deadline_.cancel();
        link_.reset();
        notify_drained();
        if (finished_) loop_.stop();
        abort({exit_code::cannot_run,
               fmt::format("{} lost the launcher on {}: {}", this_host(), ticket_.launcher_host, why)},
              std::min(orphan_grace, shutdown_timeout_));
    }

    /// The launcher hangs up when it has read the verdict, and so all the output before it.
    void finish(const Verdict& verdict) {
        if (std::exchange(finished_, true)) return;
        was_dismissed_ |= link_ != nullptr;
        send(verdict);
        if (!link_) {
            failure_ = verdict.reason;
            loop_.stop();
        }
    }

    void send(const LaunchMessage& message) {
        if (link_) link_->send(encode_launch(message));
    }

    std::string node_;
    LaunchTicket& ticket_;
    Keeper keeper_;
    EventLoop loop_;
    Key key_;
    std::optional<TimePoint> call_until_;
    JobSignals signals_;
    Coroutine dialing_{loop_};
    BlockingCall surveying_{loop_};
    Timer deadline_;
    LinkHeartbeat heartbeat_;
    std::unique_ptr<Link> link_;
    Address launcher_address_;
    Duration shutdown_timeout_{};
    std::optional<Agent> agent_;
    std::optional<ControlPort> control_;
    std::optional<Duration> redial_for_;
    bool told_to_stop_ = false;
    bool was_dismissed_ = false;
    bool finished_ = false;
    std::string failure_;
};

/// Reads one frame and no more: srun keeps standard input open.
LaunchTicket read_ticket(const std::vector<std::string>& arguments) {
    std::string bytes;
    if (arguments.size() > 1) {
        const auto content = read_file(arguments[1]);
        if (!content)
            throw_errno("read the job's key from {} on {} (is that folder shared?)", quote(arguments[1]), this_host());
        bytes = *content;
    } else {
        bytes = read_all(STDIN_FILENO, frame_header_bytes).value_or("");
        bytes += read_all(STDIN_FILENO, std::min(frame_length(bytes).value_or(0), launch_frame_limit)).value_or("");
    }
    std::string_view rest = bytes;
    auto message = decode_launch(take_frame(rest).value_or(""));
    if (!message || !std::holds_alternative<LaunchTicket>(*message)) {
        reject_input("the agent on {} got no ticket from a launcher; does a login script read standard input?",
                     this_host());
    }
    return std::get<LaunchTicket>(std::move(*message));
}

/// A number, or the name of the variable in which a scheduler puts the node's name.
std::string read_node(const std::vector<std::string>& arguments) {
    const std::string word = arguments.empty() ? "" : arguments.front();
    const auto node = parse_integer(word) ? word : lookup(current_environment(), word);
    if (!node) reject_input("{} is for dlaunch's own use", agent_flag);
    return *node;
}

}  // namespace

int run_launched_agent(const std::vector<std::string>& arguments) {
    const std::string node = read_node(arguments);
    LaunchTicket ticket = read_ticket(arguments);
    hold_job_signals();
    std::optional<TimePoint> call_until;
    while (const auto redial_for = LaunchedAgent{node, ticket, call_until}.run())
        call_until = Clock::now() + *redial_for;
    return 0;
}

}  // namespace dlaunch
