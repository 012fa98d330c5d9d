#include "agent/launched_agent.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "agent/agent.hpp"
#include "agent/call_relay.hpp"
#include "agent/launched_environment.hpp"
#include "agent/launcher_session.hpp"
#include "agent/node/descriptor_needs.hpp"
#include "agent/node_preparation.hpp"
#include "agent/process/job_signals.hpp"
#include "agent/quick_keepalive.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "agent/ssh/session_tunnel.hpp"
#include "common/failure.hpp"
#include "common/net/dial.hpp"
#include "common/os/await.hpp"
#include "common/os/readiness.hpp"
#include "common/os/thread.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {
namespace {

/// Feeds a LauncherSession with events and carries out its actions. It is also where its Agent's output goes.
class LaunchedAgent final : public OutputSink {
public:
    /// An agent that returns after being cut off keeps calling until `call_until`.
    LaunchedAgent(std::string node, LaunchTicket& ticket, SessionStreams& session_streams,
                  std::optional<TimePoint> call_until)
        : ticket_{ticket},
          session_streams_{session_streams},
          key_{ticket_.secret},
          session_{{std::move(node), this_host(), ticket.launcher_host, call_until}},
          signals_{loop_,
                   [this](StopRequest request) {
                       request.may_leave = true;
                       stop(request);
                   },
                   [this](const SignalRanks& order) { perform(order); }} {
        signals_.leave_scheduler_warnings_to_launcher();
        dialling_.start(call());
    }

    /// Returns for how long to call the launcher again, if the job may take this node back.
    std::optional<Duration> run() {
        loop_.run();
        if (!exit_.redial_for && !exit_.failure.empty()) throw Failure{exit_code::cannot_run, exit_.failure};
        return exit_.redial_for;
    }

    [[nodiscard]] bool has_had_orders() const { return has_had_orders_; }

    void write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) override {
        send(Output{rank, channel, std::string{bytes}, std::string{prefix}});
    }
    void show_count(const std::string& text, bool fleeting) override {
        if (!text.empty()) send(RollCall{text, fleeting});
    }
    void say(const std::string& text) override { send(Note{text}); }
    [[nodiscard]] bool congested(Channel /*channel*/) const override { return link_ && link_->stream().congested(); }

private:
    [[nodiscard]] DialPlan plan_call() {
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
        if (ticket_.has_tunnel) {
            plan.tunnel = [this] { return open_tunnel(); };
            // A login that came from another address has passed a NAT or a jump host, and a way back is unlikely.
            plan.tunnel_delay = std::ranges::count(ticket_.addresses, came_from) > 0 ? 1000ms : 200ms;
        }
        return plan;
    }

    UniqueFd open_tunnel() {
        if (!tunnel_) tunnel_.emplace(loop_, session_streams_);
        return tunnel_->connect();
    }

    Async<> call() {
        while (true) {
            DialPlan plan = plan_call();
            Dialed dialed = co_await dial(loop_, std::move(plan));
            if (dialed.link) {
                connected(std::move(dialed));
                co_return;
            }
            const auto again = session_.dial_failed(describe(dialed.errors), worst_of(dialed.errors), clock_.now());
            act();
            if (!again) co_return;
            co_await sleep_until(loop_, *again);
        }
    }

    static DialFailure worst_of(const std::vector<DialError>& errors) {
        if (std::ranges::any_of(errors, &DialError::refused)) return DialFailure::refused;
        return std::ranges::any_of(errors, &DialError::nobody_listens) ? DialFailure::nobody_listens
                                                                       : DialFailure::passing;
    }

    void connected(Dialed dialed) {
        const auto frame = [this](std::string_view body) {
            if (is_later_launch_message(body)) {
                session_.skipped_message();
            } else {
                session_.received(decode_launch(body), clock_.now());
            }
            act();
        };
        const auto closed = [this](const Transfer& why) {
            session_.disconnected(why.error);
            act();
        };
        // The way that has worked is the only one worth taking again.
        ticket_.has_tunnel = dialed.route.tunnelled;
        ticket_.addresses.clear();
        if (!ticket_.has_tunnel) ticket_.addresses.push_back(dialed.route.peer.address.text());
        link_ = std::move(dialed.link);
        link_->start(launch_frame_limit, {.frame = frame, .closed = closed, .drained = [this] { notify_drained(); }});
        session_.connected(clock_.now());
        act();
    }

    void stop(const StopRequest& request) {
        session_.stop_requested(request);
        act();
    }

    void finish(const Verdict& verdict) {
        session_.finished(verdict);
        act();
    }

    void send(const LaunchMessage& message) {
        if (link_) link_->send(encode_launch(message));
    }

    /// Carries out what the last event led to.
    void act() {
        for (const launcher_session::Action& action : session_.take_actions())
            std::visit([this](const auto& step) { perform(step); }, action);
        clock_.wake_by(session_.next_deadline(), [this] {
            session_.advance_to(clock_.now());
            act();
        });
    }

    void perform(const launcher_session::Send& order) {
        // On a congested link, the output itself shows that this agent lives.
        if (!std::holds_alternative<Heartbeat>(order.message) || !congested(Channel::output)) send(order.message);
    }

    void perform(const launcher_session::HangUp& /*order*/) {
        link_.reset();
        notify_drained();
    }

    void perform(const launcher_session::Prepare& order) {
        has_had_orders_ = true;
        signals_.stop_on(order.launch.spec.stop_signals);
        if (!ticket_.relocation) {
            prepare(order.launch);
            return;
        }
        relocating_.start(
            [launch = order.launch, relocation = *ticket_.relocation] { return relocate_launch(launch, relocation); },
            [this](const Launch& launch) { prepare(launch); });
    }

    void prepare(const Launch& launch) {
        const auto surveyed = [this, launch, started = Clock::now()](Survey found) {
            // The launcher can go on without this node, whereas a fault in a Join ends the job.
            if (found.fault && found.is_unprepared) {
                finish(*found.fault);
            } else if (session_.prepared()) {
                start_agent(launch, std::move(found), started);
            }
        };
        preparation_.emplace(loop_, keeper_,
                             NodePreparation::Settings{.spec = launch.spec,
                                                       .base = launch.directory,
                                                       .umask = launch.umask,
                                                       .environment = [launch] { return launched_environment(launch); },
                                                       .disk_timeout = launch.spec.heartbeat_timeout},
                             NodePreparation::Handlers{.surveyed = surveyed,
                                                       .timed_out = [this](const Verdict& verdict) { finish(verdict); },
                                                       .say = [this](const std::string& line) { say(line); },
                                                       .gpus_taken = [this](const GpuUse& use) { send(use); }});
    }

    void perform(const launcher_session::Abort& order) {
        if (agent_) agent_->abort(order.verdict, order.grace);
    }

    /// Blocks the loop on purpose: nothing of this process may run meanwhile, as when a scheduler suspends it.
    void perform(const launcher_session::Suspend& order) {
        if (!link_) return;
        const QuickKeepalive keepalive{link_->stream().socket(), order.host_timeout};
        if (agent_) agent_->suspend_ranks({true});
        while (!becomes_ready(link_->stream().socket(), POLLIN, Clock::now() + 500ms) &&
               !pending_signal(stopping_signals({}))) {
        }
        if (agent_) agent_->suspend_ranks({false});
    }

    void perform(const launcher_session::Exit& exit) {
        exit_ = exit;
        loop_.stop();
    }

    void perform(const StopRequest& request) {
        if (agent_) agent_->stop(request);
    }

    void perform(const SignalRanks& order) {
        if (agent_) agent_->signal_ranks(order);
    }

    void perform(const Input& input) {
        if (agent_) agent_->take_input(input);
    }

    void perform(const AttachRequest& request) {
        if (agent_) agent_->attach(request);
    }

    void perform(const CallFrame& reply) {
        if (relay_) relay_->pass_reply(reply);
    }

    void perform(const Query& query) {
        if (agent_ && agent_->ask(query)) return;
        send(RankStatus{.id = query.id, .state = preparation_ && !agent_ ? "waiting" : "cut off from its daemon"});
    }

    void start_agent(Launch launch, Survey survey, TimePoint started) {
        AgentContext context{
            .umask = launch.umask,
            .under_launcher = true,
            .terminal = launch.terminal,
            .phases = launch.phases,
            .started = started,
            .on_progress = [this](const Progress& progress) { send(progress); },
            .on_running = [this](const Progress& progress) { send(RanksRun{progress.attempt, progress.nodes}); },
            .answer_attach = [this](const AttachReply& reply) { send(reply); }};
        if (launch.has_input) context.want_input = [this] { send(InputWanted{}); };
        if (Program& program = launch.spec.program; program.kind == Program::Kind::python_call) {
            relay_.emplace(loop_, [this](const CallFrame& request) { send(request); });
            program.arguments = {relay_->socket_name()};
        }

        Rendezvous& rendezvous = launch.spec.rendezvous;
        if (rendezvous.hosts.empty()) {
            rendezvous.hosts = {ticket_.has_tunnel ? ticket_.launcher_host : ticket_.addresses.front()};
            if (ticket_.has_tunnel) context.tunnel = [this] { return open_tunnel(); };
            rendezvous.ports = {ticket_.port};
            context.key = key_;
        } else if (!rendezvous.secret.empty()) {
            context.key.emplace(rendezvous.secret);
        }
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

    LaunchTicket& ticket_;
    SessionStreams& session_streams_;
    Keeper keeper_;
    EventLoop loop_;
    Key key_;
    LauncherSession session_;
    JobSignals signals_;
    std::optional<SessionTunnel> tunnel_;
    Coroutine dialling_{loop_};
    BlockingCall relocating_{loop_};
    std::optional<NodePreparation> preparation_;
    DeadlineClock clock_{loop_, 30s, [this](Duration pause, TimePoint) { session_.postpone(pause); }};
    std::unique_ptr<Link> link_;
    std::optional<RankRelay> relay_;
    std::optional<Agent> agent_;
    std::optional<ControlPort> control_;
    launcher_session::Exit exit_;
    bool has_had_orders_ = false;
};

/// Reads one frame and no more: srun keeps standard input open. Empty if the ticket's file is not there.
std::optional<LaunchTicket> read_ticket(const std::vector<std::string>& arguments) {
    std::string body;
    if (arguments.size() > 1) {
        const auto content = read_file(arguments[1]);
        if (!content && (errno == ENOENT || errno == ESTALE)) return std::nullopt;
        if (!content) throw_errno("read the job's key from {} on {}", quote(arguments[1]), this_host());
        std::string_view rest = *content;
        body = take_frame(rest).value_or("");
    } else {
        body = read_frame_from_input(launch_frame_limit);
    }
    auto message = decode_launch(body);
    if (!message || !std::holds_alternative<LaunchTicket>(*message)) {
        reject_input("the agent on {} got no ticket from a launcher; does a login script read standard input?",
                     this_host());
    }
    return std::get<LaunchTicket>(std::move(*message));
}

/// Whether the launcher has removed the ticket's file, as it does when it waits for no more agents.
bool is_ticket_withdrawn(const std::vector<std::string>& arguments) {
    if (arguments.size() < 2) return false;
    const auto gone = std::make_shared<std::atomic<bool>>(false);
    run_within(5s, [gone, path = arguments[1]] { *gone = ::access(path.c_str(), F_OK) != 0; });  // Its mount may hang.
    return *gone;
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
    std::optional<LaunchTicket> ticket = read_ticket(arguments);
    // Either the job has ended and needs no more words, or the folder is not shared, which the launcher will say.
    if (!ticket) return exit_code::cannot_run;
    hold_job_signals();
    raise_ranks_descriptor_limit();
    SessionStreams session_streams;
    for (std::optional<TimePoint> call_until;;) {
        LaunchedAgent agent{node, *ticket, session_streams, call_until};
        try {
            const auto redial_for = agent.run();
            if (!redial_for) return 0;
            call_until = Clock::now() + *redial_for;
        } catch (const Failure& failure) {
            // The job has ended without this agent, whose words would come after the report.
            if (!call_until && !agent.has_had_orders() && is_ticket_withdrawn(arguments)) return failure.code();
            throw;
        }
    }
}

}  // namespace dlaunch
