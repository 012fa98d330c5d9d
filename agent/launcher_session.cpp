#include "agent/launcher_session.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/failure.hpp"
#include "common/overloaded.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/suspension_watch.hpp"
#include "common/version.hpp"

namespace dlaunch {
namespace {

/// The grace period of ranks whose launcher is lost. Nobody reads their output or their result, so it is short.
constexpr Duration orphan_grace = 2s;
constexpr Duration pause_between_calls = 1s;
constexpr Duration launch_timeout = 60s;

}  // namespace

void LauncherSession::connected(TimePoint now) {
    if (!state_.take(Event::connected)) return;
    send(AgentArrival{settings_.node, std::string{version}, settings_.call_until.has_value()});
    deadline_ = now + launch_timeout;
}

std::optional<TimePoint> LauncherSession::dial_failed(const std::string& why, DialFailure failure, TimePoint now) {
    if (failure == DialFailure::passing && now < settings_.call_until) return now + pause_between_calls;
    finished(
        {exit_code::cannot_run,
         fmt::format(
             "{} cannot reach the launcher on {}: {}; with --master-port P the job needs only ports P and P+1 open",
             settings_.host, settings_.launcher_host, why)});
    return std::nullopt;
}

void LauncherSession::received(std::optional<LaunchMessage> message, TimePoint now) {
    heartbeat_.heard();
    suspend_at_ = never;
    if (!message) {
        disconnected("it sent a message that this version of dlaunch does not know");
        return;
    }
    std::visit(Overloaded{[&](Launch& launch) { begin(std::move(launch), now); },
                          [&](StopRequest& request) { stop_requested(request); },
                          [&](Verdict& verdict) {
                              redial_for_.reset();
                              abort(verdict, shutdown_timeout_);
                          },
                          [&](SignalRanks& order) { signal_ranks(order, now); },
                          [&](Input& input) { actions_.emplace_back(std::move(input)); },
                          [&](AttachRequest& request) { actions_.emplace_back(std::move(request)); },
                          [&](CallFrame& reply) { actions_.emplace_back(std::move(reply)); },
                          [&](Query& query) { actions_.emplace_back(query); }, [](auto&) {}},
               *message);
}

void LauncherSession::begin(Launch launch, TimePoint now) {
    if (!state_.take(Event::launch_received)) return;
    const AgentSpec& spec = launch.spec;
    heartbeat_timeout_ = spec.heartbeat_timeout;
    shutdown_timeout_ = spec.shutdown_timeout;
    if (spec.recovery.expects_losses()) redial_for_ = spec.join_timeout;
    deadline_ = now + LinkHeartbeat::interval(spec.heartbeat_timeout);
    actions_.emplace_back(launcher_session::Prepare{std::move(launch)});
}

void LauncherSession::disconnected(const std::string& why) {
    const bool has_reported = state_.is(State::reported);
    state_.take(Event::link_lost);
    deadline_ = suspend_at_ = never;
    actions_.emplace_back(launcher_session::HangUp{});
    const Verdict verdict{exit_code::cannot_run,
                          fmt::format("{} lost the launcher on {}: {}", settings_.host, settings_.launcher_host, why)};
    if (agent_runs()) {
        abort(verdict, std::min(orphan_grace, shutdown_timeout_));
    } else {
        actions_.emplace_back(has_reported ? launcher_session::Exit{}
                                           : launcher_session::Exit{redial_for_, verdict.reason});
    }
}

void LauncherSession::stop_requested(const StopRequest& request) {
    redial_for_.reset();
    if (agent_runs()) {
        actions_.emplace_back(request);
    } else {
        finished(stop_verdict(request));
    }
}

/// The launcher sends TSTP and CONT around a Ctrl-Z. The ranks run on for a while, which leaves time to type `bg`.
void LauncherSession::signal_ranks(const SignalRanks& order, TimePoint now) {
    if (order.signal == SIGTSTP) {
        suspend_at_ = now + LinkHeartbeat::interval(heartbeat_timeout_.value_or(0s));
    } else if (order.signal != SIGCONT) {
        actions_.emplace_back(order);
    }
}

void LauncherSession::abort(const Verdict& verdict, Duration grace) {
    if (agent_runs()) {
        actions_.emplace_back(launcher_session::Abort{verdict, grace});
    } else {
        finished(verdict);
    }
}

void LauncherSession::finished(const Verdict& verdict) {
    if (!state_.take(Event::finished)) return;
    if (state_.is(State::reported)) {
        send(verdict);
    } else {
        actions_.emplace_back(launcher_session::Exit{redial_for_, verdict.reason});
    }
}

void LauncherSession::postpone(Duration pause) {
    if (!heartbeat_timeout_) postpone_by(pause, deadline_);  // A heartbeat is due at once.
    if (settings_.call_until) postpone_by(pause, *settings_.call_until);
}

void LauncherSession::advance_to(TimePoint now) {
    if (now >= suspend_at_) {
        suspend_at_ = never;
        actions_.emplace_back(launcher_session::Suspend{heartbeat_timeout_.value_or(0s)});
    }
    if (now < deadline_) return;
    if (!heartbeat_timeout_) {
        disconnected("it sent no command");
        return;
    }
    const Duration timeout = *heartbeat_timeout_;
    if (!heartbeat_.tick()) {
        disconnected(fmt::format("no heartbeat for {}", describe(timeout)));
    } else {
        send(Heartbeat{});
        deadline_ = now + LinkHeartbeat::interval(timeout);
    }
}

std::vector<launcher_session::Action> LauncherSession::take_actions() { return std::exchange(actions_, {}); }

}  // namespace dlaunch
