#include "launcher/roles/role_lifecycle.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "agent/diagnosis/peer_errors.hpp"
#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

/// How long the other roles get to finish after a service has lost its peer, which may be one that is finishing.
constexpr Duration finishing_allowance = 10s;
/// Covers the rounding of a role's times.
constexpr Duration timing_margin = 5ms;

/// Whether the role died of losing somebody, who may have been in another role.
bool lost_its_peer(const Verdict& verdict) {
    const auto& culprit = verdict.details.culprit;
    if (!culprit) return false;
    const RankEvidence& evidence = culprit->evidence;
    const std::string type = split(evidence.exception, ':').front();
    return find_peer_error(evidence.excerpt) == PeerError::gone || contains(type, "Connection") ||
           contains(type, "BrokenPipe");
}

std::string summarize_failure(const Verdict& verdict) {
    const std::string exception = printable(verdict.details.culprit.value_or(Culprit{}).evidence.exception);
    return fmt::format("{}{}{}", split(verdict.reason, '\n').front(), exception.empty() ? "" : ": ", exception);
}

/// The verdict that a role would have given, had it not been told to stop after its failure.
Verdict without_stop(Verdict verdict) {
    const Culprit culprit = verdict.details.culprit.value_or(Culprit{});
    constexpr std::string_view joint = "; also, ";
    if (const std::size_t at = verdict.reason.find(joint); at != std::string::npos)
        verdict.reason.erase(0, at + joint.size());
    verdict.exit_code = culprit.signal > 0 ? exit_code::of_signal(culprit.signal) : std::max(culprit.exit_code, 1);
    return verdict;
}

StopRequest ordinary_stop() { return {.signal = SIGTERM, .host = this_host()}; }

}  // namespace

RoleLifecycle::RoleLifecycle(std::vector<Role> roles, int max_restarts)
    : roles_{std::move(roles)}, max_restarts_{max_restarts}, runs_(roles_.size()) {}

void RoleLifecycle::survey_ended(const std::optional<Verdict>& failure, TimePoint now) {
    if (stop_) {
        finish(stop_verdict(*stop_));
    } else if (failure) {
        finish(*failure);
    } else {
        start(now);
    }
}

void RoleLifecycle::role_ended(std::size_t role, RoleEnd end, TimePoint now) {
    Run& run = runs_.at(role);
    const TimePoint began_to_end = now - end.stopping;
    // A role that was told to stop has a signal's code, whatever its ranks did before that or made of the signal.
    const int code = end.verdict.exit_code;
    bool obeyed = run.state == RoleState::stopping &&
                  (code == exit_code::of_signal(SIGTERM) || (stop_ && code == exit_code::of_signal(stop_->signal)));
    if (obeyed && end.verdict.details.culprit && began_to_end + timing_margin < told_) {
        end.verdict = without_stop(std::move(end.verdict));
        obeyed = false;
    }
    run = {obeyed ? RoleState::stopped : RoleState::finished, std::move(end.verdict), end.has_run, began_to_end};
    if (code != 0 && !obeyed) {
        run.state = RoleState::failed;
        const auto began = [this](std::size_t each) { return runs_[each].began_to_end; };
        failures_.insert(std::ranges::upper_bound(failures_, began_to_end, {}, began), role);
    }

    if (state_ == State::running) react_to_end(role, now);
    for (std::size_t other = 0; other < roles_.size(); ++other) {
        if (is_alive(other)) return;
    }
    end_attempt(now);
}

void RoleLifecycle::react_to_end(std::size_t role, TimePoint now) {
    if (has_work_left() && is_service_without_peer(role)) {
        deadline_ = std::min(deadline_, now + finishing_allowance);
        actions_.emplace_back(Note{
            fmt::format("service {} has lost a connection ({}); that is no failure if the other roles finish in {}",
                        roles_[role].name, summarize_failure(runs_[role].verdict), describe(finishing_allowance))});
    } else if (!has_work_left() || runs_[role].state == RoleState::failed) {
        stop_roles(ordinary_stop(), now);
    } else if (roles_[role].service) {
        actions_.emplace_back(Note{fmt::format(
            "warning: service {} has exited with code 0, and the job goes on without it", roles_[role].name)});
    }
}

void RoleLifecycle::stop_requested(const StopRequest& request, TimePoint now) {
    if (state_ == State::done) return;
    if (!stop_) stop_ = request;
    if (state_ == State::pausing) {
        finish(stop_verdict(request));
    } else if (state_ == State::running || (state_ == State::stopping && request.kill)) {
        stop_roles(request, now);
    }
}

bool RoleLifecycle::restart_requested(const std::string& host, TimePoint now) {
    if (state_ != State::running) return false;
    asked_restart_ = "restarted by `dlaunchctl restart` on " + printable(host);
    actions_.emplace_back(Note{asked_restart_});
    stop_roles(ordinary_stop(), now);
    return true;
}

void RoleLifecycle::advance_to(TimePoint now) {
    if (now < deadline_) return;
    if (state_ == State::pausing) {
        start(now);
    } else {
        stop_roles(ordinary_stop(), now);
    }
}

std::vector<role_lifecycle::Action> RoleLifecycle::take_actions() { return std::exchange(actions_, {}); }

std::string_view RoleLifecycle::state() const {
    if (state_ == State::surveying) return "starting";
    if (state_ == State::pausing) return "restarting";
    return state_ == State::running ? "running" : "stopping";
}

std::string_view RoleLifecycle::outcome_of(std::size_t role) const {
    const RoleState state = runs_.at(role).state;
    if (state == RoleState::not_started) return "not started";
    if (state == RoleState::finished) return "finished";
    return state == RoleState::failed ? "failed" : "stopped";
}

void RoleLifecycle::start(TimePoint now) {
    state_ = State::running;
    deadline_ = never;
    ++attempt_;
    started_ = now;
    runs_.assign(roles_.size(), {RoleState::running});
    failures_.clear();
    asked_restart_.clear();
    actions_.emplace_back(role_lifecycle::StartRoles{});
}

void RoleLifecycle::stop_roles(const StopRequest& request, TimePoint now) {
    if (std::exchange(state_, State::stopping) == State::running) told_ = now;
    deadline_ = never;
    for (std::size_t role = 0; role < roles_.size(); ++role) {
        if (!is_alive(role)) continue;
        runs_[role].state = RoleState::stopping;
        actions_.emplace_back(role_lifecycle::StopRole{role, request});
    }
}

/// A service that talks to the other roles may die of their end before it can be stopped.
void RoleLifecycle::excuse_services() {
    for (std::size_t role = 0; role < roles_.size() && asked_restart_.empty(); ++role) {
        if (!roles_[role].service && runs_[role].state != RoleState::finished) return;
    }
    for (std::size_t role = 0; role < roles_.size(); ++role) {
        if (!is_service_without_peer(role)) continue;
        runs_[role].state = RoleState::stopped;
        std::erase(failures_, role);
    }
}

void RoleLifecycle::end_attempt(TimePoint now) {
    excuse_services();
    const std::optional<std::size_t> cause = find_cause();
    Verdict verdict = cause ? failure_verdict(*cause) : Verdict{};
    if (stop_) {
        const Verdict stopped = stop_verdict(*stop_);
        verdict.exit_code = stopped.exit_code;
        verdict.reason = cause ? fmt::format("{}; also, {}", stopped.reason, verdict.reason) : stopped.reason;
    } else if (!cause && !asked_restart_.empty()) {
        verdict = {exit_code::of_signal(SIGTERM), asked_restart_};
    }
    actions_.emplace_back(role_lifecycle::EndAttempt{verdict, cause});

    if (!stop_ && !cause && !asked_restart_.empty()) {
        start(now);
    } else if (stop_ || !cause || !allows_restart()) {
        finish(std::move(verdict));
    } else {
        const std::string signature = fmt::format("{} {}", *cause, verdict.exit_code);
        const Duration pause = back_off_.after(std::chrono::floor<Duration>(now - started_), signature, {0}, 1);
        actions_.emplace_back(Note{
            fmt::format("{}; restart {} of {} for all roles{}", summarize_failure(verdict), ++restarts_, max_restarts_,
                        pause > 0ms ? fmt::format(" in {}, since it keeps failing at once", describe(pause)) : "")});
        state_ = State::pausing;
        deadline_ = now + pause;
        advance_to(now);
    }
}

void RoleLifecycle::finish(Verdict verdict) {
    state_ = State::done;
    deadline_ = never;
    actions_.emplace_back(role_lifecycle::Finish{std::move(verdict)});
}

bool RoleLifecycle::is_service_without_peer(std::size_t role) const {
    return roles_[role].service && runs_[role].state == RoleState::failed && lost_its_peer(runs_[role].verdict);
}

bool RoleLifecycle::is_alive(std::size_t role) const {
    return runs_[role].state == RoleState::running || runs_[role].state == RoleState::stopping;
}

bool RoleLifecycle::has_work_left() const {
    for (std::size_t role = 0; role < roles_.size(); ++role) {
        if (!roles_[role].service && is_alive(role)) return true;
    }
    return false;
}

/// A rank's connections close before it has exited, so a role that only lost a peer may well be first.
std::optional<std::size_t> RoleLifecycle::find_cause() const {
    if (failures_.empty()) return std::nullopt;
    const auto own_fault =
        std::ranges::find_if(failures_, [this](std::size_t role) { return !lost_its_peer(runs_[role].verdict); });
    return own_fault != failures_.end() ? *own_fault : failures_.front();
}

Verdict RoleLifecycle::failure_verdict(std::size_t cause) const {
    Verdict verdict = runs_[cause].verdict;
    std::vector<std::string> others;
    for (const std::size_t role : failures_) {
        if (role == cause) continue;
        others.push_back(
            fmt::format("; role {} failed too ({})", roles_[role].name, summarize_failure(runs_[role].verdict)));
    }
    verdict.reason = fmt::format("role {}: {}{}", roles_[cause].name, verdict.reason, list_some(others, 3, ""));
    return verdict;
}

/// As in any job of a fixed size, only a program's own failure is tried again. After the loss of a node or of a role's
/// dlaunch, nobody could tell that the earlier ranks are dead.
bool RoleLifecycle::allows_restart() const {
    return restarts_ < max_restarts_ &&
           std::ranges::all_of(
               failures_,
               [this](std::size_t role) {
                   const Verdict& verdict = runs_[role].verdict;
                   const bool is_programs = verdict.details.culprit || verdict.exit_code == exit_code::deadline;
                   return runs_[role].has_run && is_programs && !verdict.reason.starts_with("stopped") &&
                          std::ranges::count(roles_[role].no_restart_on, verdict.exit_code) == 0;
               });
}

}  // namespace dlaunch
