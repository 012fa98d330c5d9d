#include "agent/lifecycle.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/suspension_watch.hpp"

namespace dlaunch {
namespace {

using Need = DaemonWait::Need;
using StepKind = AttemptStep::Kind;

/// How long a scheduler may need to get from a node's first rank to its agent, when it kills them one by one.
constexpr Duration teardown_time = 1s;

std::int64_t ticks(TimePoint time) { return time.time_since_epoch().count(); }

}  // namespace

Lifecycle::Lifecycle(Join join, std::string daemon_name, Duration shutdown_timeout, TimePoint now)
    : join_{std::move(join)},
      shutdown_timeout_{shutdown_timeout},
      daemon_{daemon_name, join_.heartbeat_timeout},
      wait_{join_, std::move(daemon_name), now},
      node_loss_{join_.recovery.expects_losses() ? NodeLoss::tolerated : NodeLoss::ends_job},
      attempt_{.likely_verdict = join_.fault},
      launched_{now - join_.age} {
    actions_.emplace_back(action::Dial{});
}

// The link to the daemon.

void Lifecycle::connected(const Welcome& welcome, TimePoint now) {
    if (verdict_ || state_.is(State::dismissed)) return;
    if (round_) actions_.emplace_back(action::Say{fmt::format("reached {} again", daemon_.name())});
    daemon_.connected(welcome, ranks_run(), now);
    unleased_round_.reset();
    wait_.end_notes();
    if (!join_.fault && !stop_) wait_.lift_limit();

    Join join = join_;
    join.resuming = has_been_member();
    join.age = std::chrono::floor<Duration>(now - launched_);
    if (!join.resuming) join.join_timeout = wait_.left_to_join(now);
    send(std::move(join));
    if (attempt_.held_until == never) send_journal();
    if (attempt_.symptoms) send(*attempt_.symptoms);
}

void Lifecycle::dial_failed(std::string why, DialFailure failure) {
    daemon_.set_error(std::move(why));
    if (failure != DialFailure::passing && !daemon_.is_standing() && has_been_member()) {
        conclude(stop_ ? stop_->verdict : wait_.lost(daemon_.error()));  // An embedded daemon does not come back.
    } else if (failure == DialFailure::refused && !round_) {
        conclude(join_.fault.value_or(
            Verdict{exit_code::cannot_run, fmt::format("{} cannot join: {}", join_.host, daemon_.error())}));
    }
}

void Lifecycle::disconnected(const std::string& why, TimePoint now) {
    daemon_.disconnected();
    if (verdict_ || daemon_.has_forgotten_job() || state_.is(State::dismissed)) return;
    if (!daemon_.is_standing() && (node_loss_ == NodeLoss::ends_job || !attempt_.exists())) {
        conclude(own_verdict().value_or(wait_.lost(why)));
        return;
    }
    daemon_.set_error(why);
    actions_.emplace_back(action::Dial{});
    if (round_) {
        actions_.emplace_back(
            action::Say{fmt::format("{} lost {} ({}); calling it again", join_.host, daemon_.name(), why)});
    }
    go_on_without_daemon(now);
}

void Lifecycle::received(const JobMessage& message, TimePoint now) {
    // While the ranks end, a launcher may still be waiting for the job's history.
    if (const auto* status = std::get_if<RankStatus>(&message); status != nullptr && verdict_) on(*status, now);
    if (verdict_ || !daemon_.is_connected()) return;
    if (!std::holds_alternative<Delayed>(message)) wait_.heard(message);
    std::visit(
        [&](const auto& content) {
            // What only an agent may say has no handler.
            if constexpr (requires { this->on(content, now); }) this->on(content, now);
        },
        message);
}

void Lifecycle::answer(JobMessage message) {
    if (attempt_.held_until == never) send(message);
    attempt_.journal.push_back(std::move(message));
}

void Lifecycle::send_journal() {
    attempt_.held_until = never;
    for (const JobMessage& message : attempt_.journal) send(message);
}

bool Lifecycle::send(JobMessage message) {
    if (daemon_.is_connected()) actions_.emplace_back(action::Send{std::move(message)});
    return daemon_.is_connected();
}

void Lifecycle::observe(const Symptoms& symptoms) {
    if (symptoms == attempt_.symptoms.value_or(Symptoms{symptoms.attempt})) return;
    attempt_.symptoms = symptoms;
    send(symptoms);
}

// The daemon's messages.

void Lifecycle::on(const HeartbeatAck& ack, TimePoint now) {
    if (!daemon_.gives_leases()) return;
    daemon_.renew_lease(ack, now);
    note_resilience(ack.resilient);
    attempt_.fenced |= ack.resilient && ranks_run();
    pass_on_lease();
    if (const auto round = std::exchange(unleased_round_, std::nullopt)) on(*round, now);
}

void Lifecycle::on(const RollCall& roll_call, TimePoint /*now*/) { actions_.emplace_back(roll_call); }
void Lifecycle::on(const Note& note, TimePoint /*now*/) { actions_.emplace_back(note); }
void Lifecycle::on(const Inquire& question, TimePoint /*now*/) { actions_.emplace_back(question); }
void Lifecycle::on(const RankStatus& status, TimePoint /*now*/) { actions_.emplace_back(status); }
void Lifecycle::on(const FenceResult& piece, TimePoint /*now*/) { actions_.emplace_back(piece); }

void Lifecycle::on(const OpenStore& order, TimePoint /*now*/) {
    if (reach_step({order.attempt, StepKind::open_store}, Event::step_ordered)) actions_.emplace_back(order);
}

void Lifecycle::on(const Probe& order, TimePoint /*now*/) {
    if (reach_step({order.attempt, StepKind::probe, order.stage}, Event::step_ordered)) actions_.emplace_back(order);
}

void Lifecycle::on(const FreePort& order, TimePoint /*now*/) {
    if (reach_step({order.attempt, StepKind::free_port}, Event::step_ordered)) actions_.emplace_back(order);
}

void Lifecycle::on(const Round& round, TimePoint now) {
    const bool fenced = round.fenced && daemon_.gives_leases();
    // This agent may have been frozen for a long time with the order unread.
    const bool too_late = fenced && now >= daemon_.lease_end();
    if (too_late && now < daemon_.lease_lost_at()) {
        unleased_round_ = round;
        return;
    }
    if (!reach_step({round.attempt, StepKind::run}, too_late ? Event::round_missed : Event::round_began)) return;
    note_resilience(round.resilient);
    attempt_.fenced = fenced;
    round_ = round;
    if (too_late) {
        lose_membership(daemon_.describe_silence(), now);
        return;
    }
    pass_on_lease();
    actions_.emplace_back(round);
}

void Lifecycle::on(const Stop& stop, TimePoint /*now*/) {
    if (stop.attempt < attempt_.step.attempt) return;
    if (!round_ || round_->attempt != stop.attempt || attempt_.step.kind == StepKind::standby) {
        // This agent missed the round, had been told to stop, or has joined again since.
        reach_step({stop.attempt, StepKind::run}, Event::round_missed);
        answer(Ended{stop.attempt, join_.ranks});
    }
    attempt_.likely_verdict = sanitized_failure(stop.likely);
    const bool after_hang =
        stop.likely.exit_code == exit_code::deadline || stop.likely.details.culprit.value_or(Culprit{}).held_others_up;
    stop_ranks({stop.signal, shutdown_timeout_, stop.from_scheduler, stop.after_failure, after_hang});
}

void Lifecycle::on(const Standby& standby, TimePoint /*now*/) {
    note_resilience(standby.resilient);
    if (reach_step({standby.attempt, StepKind::standby}, standby.spare ? Event::made_spare : Event::standby_ordered))
        actions_.emplace_back(standby);
}

void Lifecycle::on(const Verdict& verdict, TimePoint /*now*/) {
    daemon_.concluded();
    if (verdict.exit_code != 0) {
        conclude(sanitized_failure(verdict));
    } else {
        // A stop that crossed the news of success on the way still counts: this node was told to stop.
        Verdict outcome = stop_ ? stop_->verdict : Verdict{.of_job = verdict.of_job, .lead = verdict.lead};
        outcome.evicted = verdict.evicted;
        conclude(outcome);
    }
}

void Lifecycle::on(const Dismissed& dismissed, TimePoint now) {
    node_loss_ = NodeLoss::tolerated;
    lose_membership(printable(dismissed.reason, 1000), now);
}

void Lifecycle::on(const Forgotten& /*forgotten*/, TimePoint now) {
    daemon_.forgotten();
    if (ranks_run()) {
        actions_.emplace_back(
            action::Say{fmt::format("{}: {}; the ranks {}", daemon_.name(), daemon_.error(),
                                    attempt_.fenced ? "are killed when their lease ends" : "run on")});
    }
    go_on_without_daemon(now);
}

void Lifecycle::on(const Delayed& delay, TimePoint now) {
    daemon_.delayed(now);
    if (wait_.delayed({printable(delay.reason, 1000), delay.ends_ranks}, now))
        actions_.emplace_back(
            action::Say{fmt::format("{} has to wait: {}", join_.host, printable(delay.reason, 1000))});
}

bool Lifecycle::reach_step(AttemptStep step, Event event) {
    if (stop_ || fault_ || step <= attempt_.step || !state_.take(event)) return false;
    if (step.attempt != attempt_.step.attempt || step.kind == StepKind::standby) {
        attempt_ = {};
        wait_.end_notes();
    }
    attempt_.step = step;
    return true;
}

void Lifecycle::note_resilience(bool resilient) {
    if (resilient) node_loss_ = NodeLoss::tolerated;
}

// The ranks.

void Lifecycle::rank_failed(RankFailed failure, TimePoint now) {
    if (!round_ || state_.is(State::dismissed)) return;
    failure.attempt = round_->attempt;
    // If the whole node is being killed, that must count as its loss and not as the program's failure.
    if (was_killed(failure.exit_code, failure.signal) && node_loss_ == NodeLoss::tolerated &&
        state_.is(State::running) && !attempt_.has_own_failure()) {
        attempt_.held_until = now + teardown_time;
        failure.dying_for += teardown_time;
    }
    if (!attempt_.likely_verdict && (!failure.lost_peer || daemon_.is_standing()))
        attempt_.likely_verdict = rank_failure_verdict(failure, join_.host, round_->placement.node_rank);
    answer(std::move(failure));
    if (!daemon_.is_connected() && !verdict_) go_on_without_daemon(now);
}

void Lifecycle::rank_finished(int rank) {
    if (round_ && !state_.is_in(lifecycle::told_to_stop) && !attempt_.has_finished_rank())
        answer(RankFinished{round_->attempt, rank});
}

void Lifecycle::ranks_ended(int stopped, TimePoint now, std::string gpu_fault) {
    const bool was_dismissed = state_.is(State::dismissed);
    if (!state_.take(Event::ranks_ended)) return;
    answer(Ended{attempt_.step.attempt, stopped, std::move(gpu_fault)});
    if (verdict_) {
        conclude(*verdict_);
    } else if (was_dismissed) {
        join_again(now);
    } else if (!daemon_.is_connected()) {
        go_on_without_daemon(now);
    } else if (stop_ && stop_->kill) {
        wait_.await_notice(now);
    } else if (!own_verdict()) {
        wait_.await_other_nodes(now);
    }
}

void Lifecycle::lease_ran_out(TimePoint now) {
    daemon_.drop_lease();
    if (ranks_run()) lose_membership(daemon_.describe_silence(), now);
}

void Lifecycle::stop_ranks(action::StopRanks order) {
    if (!state_.take(Event::stop_ordered)) return;
    order.from_scheduler &= order.signal != SIGKILL;
    actions_.emplace_back(order);
}

void Lifecycle::pass_on_lease() {
    if (holds_lease())
        actions_.emplace_back(Lease{ticks(daemon_.lease_end()), join_.heartbeat_timeout, daemon_.shows_dismissal()});
}

void Lifecycle::send_due_heartbeat(TimePoint now) {
    if (daemon_.take_due_heartbeat(now))
        actions_.emplace_back(action::Send{Heartbeat{ticks(now), holds_lease() && !is_whole_job()}});
}

// Without the daemon.

void Lifecycle::lose_membership(const std::string& why, TimePoint now) {
    if (state_.is(State::dismissed)) return;
    stop_ranks({SIGKILL});
    const bool may_return = node_loss_ == NodeLoss::tolerated || daemon_.is_standing();
    if (!may_return || daemon_.has_forgotten_job() || stop_ || fault_ || verdict_) {
        conclude(own_verdict().value_or(wait_.lost(why)));
        return;
    }
    actions_.emplace_back(action::Say{fmt::format("{} is out of the job ({}); asking to join again, for up to {}",
                                                  join_.host, why, describe(join_.join_timeout))});
    state_.take(Event::membership_lost);
    daemon_.disconnected();
    daemon_.drop_lease();
    if (!ranks_run()) join_again(now);
}

void Lifecycle::join_again(TimePoint now) {
    if (const auto reason = stop_ ? stop_->verdict : fault_) {
        conclude(*reason);
        return;
    }
    attempt_ = {.step = {attempt_.step.attempt, StepKind::standby}};
    ++join_.life;
    join_.node_rank.reset();
    wait_.restart(now);
    actions_.emplace_back(Standby{attempt_.step.attempt});
    actions_.emplace_back(action::Dial{});
    go_on_without_daemon(now);
}

void Lifecycle::go_on_without_daemon(TimePoint now) {
    // A daemon that comes back can restart the job, or at least tell the other nodes the cause.
    const bool worth_waiting = (attempt_.fenced && !daemon_.has_forgotten_job()) || (daemon_.keeps_job() && round_);
    if (ranks_run()) {
        // Ranks that run into the end of their lease would take the news of the failure with them.
        if (attempt_.likely_verdict && state_.is(State::running) && (!attempt_.fenced || attempt_.has_own_failure()))
            stop_ranks({SIGTERM, shutdown_timeout_, false, true});
    } else if (succeeded_alone() && !stop_) {
        if (daemon_.keeps_job()) {
            wait_.await_return(Need::record, now);
        } else {
            wait_.give_up(now);
        }
    } else if (stop_ || (attempt_.likely_verdict && !worth_waiting) || daemon_.has_forgotten_job()) {
        conclude(verdict_without_daemon());
    } else if (attempt_.exists()) {
        wait_.await_return(Need::order, now);
    } else {
        wait_.await_first_order(now);
    }
}

// The end.

void Lifecycle::give_up(const Fault& fault, TimePoint now) {
    const Verdict& verdict = fault.verdict;
    if (!attempt_.likely_verdict) attempt_.likely_verdict = verdict;
    if (!fault_) fault_ = verdict;
    answer(fault);
    if (daemon_.is_connected() || verdict_) return;
    if (node_loss_ == NodeLoss::tolerated && state_.is_in({State::waiting, State::spare})) {
        conclude(own_verdict().value_or(verdict));  // To call again would only make the job change its size twice.
    } else {
        go_on_without_daemon(now);
    }
}

void Lifecycle::stop_requested(const StopRequest& request, TimePoint now) {
    OwnStop& stop = stop_ ? *stop_ : stop_.emplace(OwnStop{stop_verdict(request)});
    stop.kill |= request.kill;
    // The ranks here need not wait for the daemon's echo.
    stop_ranks({signal_for_ranks(request), shutdown_timeout_, request.from_scheduler});
    if (verdict_) return;
    if (attempt_.held_until != never) send_journal();
    answer(request);
    if (!daemon_.is_connected()) {
        go_on_without_daemon(now);
    } else if (!ranks_run() && (stop.kill || !round_)) {
        wait_.await_notice(now);
    }
}

void Lifecycle::abort(const Verdict& verdict, Duration grace) {
    // Without this the daemon would only see the ranks end, or take a spare for lost.
    if (!verdict_ && (ranks_run() || state_.is(State::spare)) && !stop_ && verdict.exit_code != 0) send(Fault{verdict});
    const Verdict& first = verdict_ ? *verdict_ : verdict_.emplace(verdict);
    wait_.lift_limit();
    wait_.end_notes();
    if (state_.take(Event::verdict_reached)) {
        actions_.emplace_back(action::Exit{first});
    } else if (state_.is(State::running) || grace < shutdown_timeout_) {
        stop_ranks({SIGTERM, grace});
    }
}

std::optional<Verdict> Lifecycle::own_verdict() const { return stop_ ? stop_->verdict : attempt_.likely_verdict; }

bool Lifecycle::succeeded_alone() const {
    return round_ && attempt_.step.kind == StepKind::run && is_whole_job() && !attempt_.likely_verdict;
}

Verdict Lifecycle::verdict_without_daemon() const {
    if (auto verdict = own_verdict()) return std::move(*verdict);
    if (succeeded_alone()) return {};
    if (round_ && attempt_.step.kind == StepKind::run) return wait_.unconfirmed_success(daemon_.error());
    if (daemon_.has_forgotten_job() || attempt_.exists()) return wait_.lost(daemon_.error());
    return wait_.never_reached(daemon_.error());
}

TimePoint Lifecycle::end_of_delay() const {
    if (verdict_) return never;
    const Need need = succeeded_alone() ? Need::record : Need::order;
    return wait_.end_of_delay(stop_ ? Need::notice : need, ranks_run());
}

Verdict Lifecycle::verdict_after_delay() const {
    if (auto verdict = own_verdict()) return std::move(*verdict);
    if (!ranks_run() && succeeded_alone()) return {};
    return state_.is(State::finished) ? wait_.unconfirmed_success(wait_.delay_reason()) : wait_.delayed_too_long();
}

// Time.

void Lifecycle::resumed(Duration pause, TimePoint now) {
    if (state_.is(State::exited)) return;
    wait_.postpone(pause);
    postpone_by(pause, attempt_.held_until);
    daemon_.resumed(now);
    send_due_heartbeat(now);  // Before all else: a standing daemon gives up on a silent job that is told to stop.
}

void Lifecycle::advance_to(TimePoint now) {
    if (state_.is(State::exited)) return;
    if (holds_lease() && now >= daemon_.lease_lost_at()) lease_ran_out(now);
    if (daemon_.is_silent(now)) disconnected(daemon_.describe_silence(), now);
    send_due_heartbeat(now);
    if (now >= attempt_.held_until) send_journal();
    if (now >= end_of_delay()) conclude(verdict_after_delay());
    if (now >= wait_.give_up_at()) conclude(verdict_without_daemon());
    if (now < wait_.next_note()) return;
    const auto error = daemon_.is_connected() ? std::nullopt : std::optional{daemon_.error()};
    actions_.emplace_back(action::Say{wait_.take_note(error, now)});
}

TimePoint Lifecycle::next_deadline() const {
    if (state_.is(State::exited)) return never;
    return std::min({holds_lease() ? daemon_.lease_lost_at() : never, daemon_.next_deadline(), wait_.give_up_at(),
                     end_of_delay(), attempt_.held_until, wait_.next_note()});
}

std::string_view Lifecycle::state() const {
    if (state_.is_in(lifecycle::told_to_stop)) return "stopping";
    if (state_.is_in({State::running, State::finished})) return "running";
    if (state_.is(State::spare)) return "spare";
    return state_.is(State::starting) ? "starting" : "waiting";
}

std::vector<Action> Lifecycle::take_actions() { return std::exchange(actions_, {}); }

}  // namespace dlaunch
