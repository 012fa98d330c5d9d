#include "tests/simulation/launcher_world.hpp"

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/overloaded.hpp"
#include "common/version.hpp"

namespace dlaunch::simulation {
namespace {

using Starter = LauncherScenario::Starter;

constexpr Duration dial_timeout = 10s;

std::string name_of(const LaunchMessage& message) {
    constexpr std::array names{"LaunchTicket", "AgentArrival",  "Launch",      "StopRequest", "SignalRanks",
                               "Output",       "Note",          "Verdict",     "Heartbeat",   "RollCall",
                               "Input",        "InputWanted",   "Progress",    "Query",       "RankStatus",
                               "RanksRun",     "AttachRequest", "AttachReply", "CallFrame",   "GpuUse"};
    static_assert(names.size() == std::variant_size_v<LaunchMessage>);
    const auto* verdict = std::get_if<Verdict>(&message);
    return verdict != nullptr ? fmt::format("Verdict {}: {}", verdict->exit_code, verdict->reason)
                              : names.at(message.index());
}

}  // namespace

LauncherWorld::LauncherWorld(std::uint64_t seed, bool tracing)
    : World{seed, tracing}, launch_{dice_, scenario_}, processes_(launch_.starters.size()) {
    nodes_.resize(processes_.size());
    const Join& terms = scenario_.terms;
    spec_.members = terms.members;
    spec_.recovery = terms.recovery;
    spec_.join_timeout = terms.join_timeout;
    spec_.heartbeat_timeout = terms.heartbeat_timeout;
    spec_.shutdown_timeout = shutdown_timeout;
}

void LauncherWorld::begin() {
    std::vector<std::string> hosts;
    for (int number = 0; number < std::ssize(processes_); ++number) {
        hosts.push_back(join_of(number).host);
        run_starter(number);
    }
    launcher_.emplace(LauncherLifecycle::Settings{spec_, hosts, "login", "ssh", [] { return ""; }, now_}, now_);
    in_launcher([](LauncherLifecycle&) {});
    if (launch_.until_warning) follow_time_limit(*launch_.until_warning);
    for (const LauncherMishap& mishap : launch_.mishaps) at(now_ + mishap.delay, [this, mishap] { befall(mishap); });
}

std::optional<Verdict> LauncherWorld::finish() {
    launcher_referee_.world_ended();
    std::vector<int> left;
    for (int number = 0; number < std::ssize(processes_); ++number) {
        if (process(number).session) left.push_back(number);
    }
    referee_.world_ended(left);
    return is_requeued_ ? Verdict{exit_code::unfinished} : launcher_referee_.verdict();
}

// Mishaps.

void LauncherWorld::happen(const Mishap& mishap) {
    using enum Mishap::Kind;
    const int number = mishap.node;
    if (!node(number).agent || node(number).gone || cannot_be_fenced(mishap)) return;
    if (now_ <= node(number).suspended_until + 1ms && mishap.kind != partition) return;
    if (mishap.kind == stop_signal) {
        trace(fmt::format("*** n{}: a stop signal", number));
        referee_.mishap(stop_signal, number);
        launcher_referee_.node_told_to_stop();
        in_session(number,
                   [](LauncherSession& session) { session.stop_requested({.signal = SIGTERM, .may_leave = true}); });
        return;
    }
    World::happen(mishap);
    if (mishap.kind == agent_killed) {
        close_at_agent(number);
        end_starter(number);
    }
    if (mishap.kind == agent_killed || mishap.kind == host_dies) process(number).session.reset();
}

void LauncherWorld::suspend_job(Duration length) {
    World::suspend_job(length);
    launcher_suspended_until_ = now_ + length;
}

void LauncherWorld::befall(const LauncherMishap& mishap) {
    using enum LauncherMishap::Kind;
    if (!launcher_) return;
    const int number = mishap.node;
    constexpr std::array names{"the link to the launcher resets", "the link to the launcher resets at the agent only",
                               "a second agent arrives",          "a stop signal to the launcher",
                               "a second Ctrl-C to the launcher", "the launcher is killed"};
    trace(fmt::format("*** n{}: {}", number, names.at(static_cast<std::size_t>(mishap.kind))));
    switch (mishap.kind) {
        case link_resets:
        case link_resets_unnoticed:
            in_session(number, [this, number, noticed = mishap.kind == link_resets](LauncherSession& session) {
                if (!process(number).link) return;
                referee_.mishap(Mishap::Kind::link_resets, number);
                if (!noticed) process(number).link.reset();
                session.disconnected("connection reset");
            });
            break;
        case twin_arrives:
            in_launcher([this, number](LauncherLifecycle& launcher) {
                const auto link = process(number).link;
                if (process(number).awaited || process(number).sessions > 1 || !link ||
                    !wires_.at(*link).open_at_launcher)
                    return;
                const AgentLinkId twin = wires_.size() + 1;
                wires_[twin] = {number};
                launcher.link_opened(twin);
                launcher.received(twin, AgentArrival{std::to_string(number), std::string{version}}, now_);
            });
            break;
        case stop_signal:
        case kill_request:
            in_launcher([this, kill = mishap.kind == kill_request](LauncherLifecycle& launcher) {
                const StopRequest request{.signal = kill ? SIGINT : SIGHUP, .kill = kill, .host = "login"};
                disturb_all(Mishap::Kind::stop_signal);
                launcher_referee_.told_to_stop(request, now_);
                launcher.stop_requested(request, now_);
            });
            break;
        case launcher_killed:
            disturb_all(Mishap::Kind::agent_killed);
            launcher_referee_.launcher_killed(now_);
            end_launcher();
            break;
    }
}

void LauncherWorld::disturb_all(Mishap::Kind kind) {
    for (int number = 0; number < std::ssize(processes_); ++number) referee_.mishap(kind, number);
}

// The network.

void LauncherWorld::to_launcher(AgentLinkId link, const LauncherEvent& event) {
    Wire& wire = wires_.at(link);
    const TimePoint sent = std::max(now_, node(wire.node).cut_until);
    wire.last_to_launcher = std::max(wire.last_to_launcher, sent + dice_.up_to(scenario_.longest_delay));
    at(wire.last_to_launcher, [this, link, event] {
        in_launcher([this, link, event](LauncherLifecycle& launcher) {
            if (wires_.at(link).open_at_launcher) event(launcher);
        });
    });
}

void LauncherWorld::to_session(AgentLinkId link, const SessionEvent& event) {
    Wire& wire = wires_.at(link);
    const int number = wire.node;
    const TimePoint sent = std::max(now_, node(number).cut_until);
    wire.last_to_agent = std::max(wire.last_to_agent, sent + dice_.up_to(scenario_.longest_delay));
    in_session_at(wire.last_to_agent, number, [this, number, link, event](LauncherSession& session) {
        if (process(number).link == link) event(session);
    });
}

void LauncherWorld::send_to_agent(AgentLinkId link, const LaunchMessage& message) {
    if (!wires_.at(link).open_at_launcher) return;
    to_session(link, [this, number = wires_.at(link).node, message](LauncherSession& session) {
        trace(fmt::format("launcher -> n{}: {}", number, name_of(message)));
        session.received(message, now_);
    });
}

void LauncherWorld::send_to_launcher(int number, const LaunchMessage& message) {
    const auto link = process(number).link;
    if (!link) return;
    to_launcher(*link, [this, number, id = *link, message](LauncherLifecycle& launcher) {
        trace(fmt::format("n{} -> launcher: {}", number, name_of(message)));
        launcher.received(id, message, now_);
    });
}

void LauncherWorld::call_launcher(int number, TimePoint when) {
    const auto failed = [this, number](DialFailure failure) {
        return [this, number, failure](LauncherSession& session) {
            if (const auto again = session.dial_failed("no answer", failure, now_)) call_launcher(number, *again);
        };
    };
    in_session_at(when, number, [this, number, failed](LauncherSession& session) {
        if (now_ < std::max(node(number).cut_until, launcher_frozen_until())) {
            in_session_at(now_ + dice_.up_to(dial_timeout), number, failed(DialFailure::passing));
        } else if (!launcher_) {
            failed(DialFailure::nobody_listens)(session);
        } else {
            const AgentLinkId link = wires_.size() + 1;
            wires_[link] = {number};
            process(number).link = link;
            launcher_->link_opened(link);
            session.connected(now_);
        }
    });
}

void LauncherWorld::close_at_launcher(AgentLinkId link) {
    if (!std::exchange(wires_.at(link).open_at_launcher, false)) return;
    launcher_referee_.link_closed(link);
    to_session(link, [](LauncherSession& session) { session.disconnected("connection closed"); });
}

void LauncherWorld::close_at_agent(int number) {
    if (const auto link = std::exchange(process(number).link, std::nullopt))
        to_launcher(*link, [this, id = *link](LauncherLifecycle& launcher) { launcher.link_closed(id, now_); });
}

// The launcher.

TimePoint LauncherWorld::launcher_frozen_until() const {
    if (!launcher_) return {};
    return scenario_.standing_daemon ? launcher_suspended_until_ : daemon_frozen_until_;
}

void LauncherWorld::in_launcher(const LauncherEvent& event) {
    if (!launcher_) return;
    if (now_ <= launcher_frozen_until()) {
        at(launcher_frozen_until() + 1ns, [this, event] { in_launcher(event); });
        return;
    }
    if (const Duration pause = launcher_watch_.woke(now_); pause > Duration::zero()) launcher_->postpone(pause);
    event(*launcher_);
    const TimePoint due = launcher_->next_deadline();
    for (const launcher_lifecycle::Action& action : launcher_->take_actions()) perform_in_launcher(action);
    set_alarm(launcher_watch_, launcher_alarm_, due, [this] {
        in_launcher([this](LauncherLifecycle& launcher) {
            if (now_ >= launcher_alarm_) launcher_alarm_ = never;
            launcher.advance_to(now_);
        });
    });
}

void LauncherWorld::perform_in_launcher(const launcher_lifecycle::Action& action) {
    using namespace launcher_lifecycle;
    const auto end_starters = [&](bool only_awaited) {
        for (int number = 0; number < std::ssize(processes_); ++number) {
            if (!only_awaited || process(number).awaited) end_starter(number);
        }
    };
    std::visit(
        Overloaded{[&](const Send& order) { send_to_agent(order.link, order.message); },
                   [&](const Broadcast& order) {
                       for (const auto& [link, wire] : wires_) send_to_agent(link, order.message);
                   },
                   [&](const Admit& order) { admit(order); },
                   [&](const Close& order) { close_at_launcher(order.link); },
                   [&](const AgentCalled& news) { process(news.node).awaited = false; },
                   [&](const CancelStarters&) {
                       launcher_referee_.began_to_end(awaited_nodes());
                       end_starters(true);
                   },
                   [&](const Announce& order) {
                       trace(fmt::format("the launcher exits {}: {}", order.verdict.exit_code, order.verdict.reason));
                       launcher_referee_.announced(order.verdict);
                       is_requeued_ = limit_ && limit_->has_cut_short(order.verdict);
                       launcher_referee_.requeue_decided(is_requeued_, !saving_attempts_.empty());
                   },
                   [&](const TerminateStarters&) { end_starters(false); },
                   [&](const Leave&) {
                       launcher_referee_.launcher_exited(now_, launcher_frozen_until());
                       end_launcher();
                   },
                   [&](const Note& note) { trace("the launcher says: " + note.text); }, [](const auto&) {}},
        action);
}

void LauncherWorld::admit(const launcher_lifecycle::Admit& order) {
    launcher_referee_.admitted(order.node, order.link);
    Launch launch{spec_};
    launch.spec.join_timeout = order.join_timeout;
    launch.spec.job_has_begun = order.job_has_begun;
    if (order.node < spec_.members && !order.returning) launch.spec.node_rank = order.node;
    send_to_agent(order.link, launch);
}

std::vector<int> LauncherWorld::awaited_nodes() const {
    std::vector<int> awaited;
    for (int number = 0; const Process& own : processes_) {
        if (own.awaited) awaited.push_back(number);
        ++number;
    }
    return awaited;
}

void LauncherWorld::end_launcher() {
    trace("the launcher is gone");
    launcher_.reset();
    for (const auto& [link, wire] : wires_) close_at_launcher(link);
    if (!scenario_.standing_daemon) kill_daemon();
}

void LauncherWorld::job_decided(const Verdict& verdict) {
    if (scenario_.standing_daemon) return;
    in_launcher([this, verdict](LauncherLifecycle& launcher) {
        launcher_referee_.daemon_decided(verdict);
        launcher.daemon_decided(verdict, now_);
    });
}

// A node.

Starter LauncherWorld::starter_of(int number) const { return launch_.starters.at(static_cast<std::size_t>(number)); }

void LauncherWorld::run_starter(int number) {
    const Starter starter = starter_of(number);
    if (starter != Starter::works && starter != Starter::never_ends) referee_.mishap(Mishap::Kind::host_dies, number);
    // A login that the launcher has ended may still start its agent.
    at(now_ + scenario_.starts.at(static_cast<std::size_t>(number)), [this, number, starter] {
        if (starter == Starter::fails) {
            end_starter(number);
        } else if (starter != Starter::never_calls) {
            process(number).started = now_;
            open_session(number, std::nullopt);
        }
    });
}

void LauncherWorld::end_starter(int number) {
    if (starter_of(number) == Starter::never_ends) return;
    at(soon(), [this, number] {
        in_launcher([this, number](LauncherLifecycle& launcher) {
            Process& own = process(number);
            if (!std::exchange(own.starter_runs, false)) return;
            trace(fmt::format("the starter of n{} ends", number));
            if (own.awaited) {
                launcher.starter_failed({exit_code::cannot_run, fmt::format("cannot start the agent on n{}", number)},
                                        {number}, now_);
            }
            if (std::ranges::none_of(processes_, &Process::starter_runs)) launcher.starters_ended(now_);
        });
    });
}

void LauncherWorld::open_session(int number, std::optional<TimePoint> call_until) {
    Process& own = process(number);
    own.session.emplace(LauncherSession::Settings{std::to_string(number), join_of(number).host, "login", call_until});
    ++own.sessions;
    own.alarm = never;
    call_launcher(number, soon());
}

void LauncherWorld::in_session_at(TimePoint when, int number, const SessionEvent& event) {
    at(when, [this, number, event, begun_in = process(number).sessions] {
        in_session(number, [this, number, event, begun_in](LauncherSession& session) {
            if (process(number).sessions == begun_in) event(session);
        });
    });
}

void LauncherWorld::in_session(int number, const SessionEvent& event) {
    Process& own = process(number);
    if (!own.session) return;
    if (now_ <= node(number).frozen_until) {
        at(node(number).frozen_until + 1ns, [this, number, event] { in_session(number, event); });
        return;
    }
    event(*own.session);
    if (const TimePoint due = own.session->next_deadline(); due < own.alarm) {
        own.alarm = due;
        in_session_at(due, number, [this, number](LauncherSession& session) {
            if (now_ >= process(number).alarm) process(number).alarm = never;
            session.advance_to(now_);
        });
    }
    for (const launcher_session::Action& action : own.session->take_actions()) perform_in_session(number, action);
}

void LauncherWorld::perform_in_session(int number, const launcher_session::Action& action) {
    using namespace launcher_session;
    std::visit(Overloaded{[&](const Send& order) { send_to_launcher(number, order.message); },
                          [&](const HangUp&) { close_at_agent(number); },
                          [&](const Prepare& order) { prepare(number, order.launch.spec); },
                          [&](const Abort& order) {
                              in_agent(number, [order](Lifecycle& agent) { agent.abort(order.verdict, order.grace); });
                          },
                          [&](const StopRequest& request) {
                              in_agent(number,
                                       [this, request](Lifecycle& agent) { agent.stop_requested(request, now_); });
                          },
                          [&](const SignalRanks&) { warn_ranks(number); },
                          [&](const Exit& exit) { end_session(number, exit); }, [](const auto&) {}},
               action);
}

void LauncherWorld::prepare(int number, const AgentSpec& spec) {
    Join join = join_of(number);
    join.agent += fmt::format(".{}", process(number).sessions);
    join.launch = "the launch";
    join.job_has_begun = spec.job_has_begun;
    join.node_rank = spec.node_rank;
    join.join_timeout = spec.join_timeout;
    in_session_at(soon(), number, [this, number, join](LauncherSession& session) {
        if (starter_of(number) == Starter::enters_no_directory) {
            session.finished({exit_code::cannot_run, "cannot enter the working directory"});
        } else if (session.prepared()) {
            start_agent(number, join);
        }
    });
}

void LauncherWorld::round_started(int number, const Round& round) {
    send_to_launcher(number,
                     Progress{round.attempt, round.restarts, round.placement.world_size, round.placement.nodes});
    save_if_warned(number);
}

void LauncherWorld::agent_exited(int number, const Verdict& verdict) {
    in_session_at(soon(), number, [verdict](LauncherSession& session) { session.finished(verdict); });
}

void LauncherWorld::end_session(int number, const launcher_session::Exit& exit) {
    const Node& own = node(number);
    require(!own.agent || own.gone, "the process on node {} leaves its agent running", number);
    if (exit.redial_for) {
        trace(fmt::format("n{} calls the launcher again", number));
        open_session(number, now_ + *exit.redial_for);
        return;
    }
    trace(fmt::format("the process on n{} exits: {}", number, exit.failure));
    launcher_referee_.process_exited(number, now_,
                                     std::max({process(number).started, own.frozen_until, own.cut_until}));
    process(number).session.reset();
    end_starter(number);
}

}  // namespace dlaunch::simulation
