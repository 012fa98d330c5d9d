#include "agent/lifecycle.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/failure.hpp"
#include "common/verdicts.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_note = 2s;
constexpr Duration note_interval = 5s;
constexpr Duration long_wait = 60s;
/// How long an agent that already knows its exit code waits for the daemon to hear of it.
constexpr Duration courtesy = 2s;

// The steps of an attempt, in order. Each stage of probing is a step of its own.
constexpr int opening = 0;
constexpr int probing = 1;
constexpr int freeing = 1000;
constexpr int running = 1001;
constexpr int idle = 1002;

std::int64_t ticks(TimePoint time) { return time.time_since_epoch().count(); }

}  // namespace

Lifecycle::Lifecycle(Join join, std::string daemon_name, Duration shutdown_timeout, TimePoint now)
    : join_{std::move(join)},
      daemon_name_{std::move(daemon_name)},
      shutdown_timeout_{shutdown_timeout},
      started_{now},
      resilient_{join_.recovery.expects_losses()},
      likely_{join_.fault},
      give_up_at_{now + (join_.fault ? courtesy : join_.join_timeout)},
      next_note_{join_.fault ? never : now + first_note} {
    actions_.emplace_back(action::Dial{});
}

void Lifecycle::connected(const Welcome& welcome, TimePoint now) {
    if (outcast_ || verdict_) return;
    if (round_) actions_.emplace_back(action::Say{cat("reached ", daemon_name_, " again")});
    connected_ = true;
    standing_ = welcome.standing;
    durable_ = welcome.durable;
    next_note_ = never;
    if (!join_.fault && !stop_verdict_) give_up_at_ = never;

    Join join = join_;
    join.resuming = step_.first >= 0 || join_.life > 0;
    if (!join.resuming) join.join_timeout = time_until(started_ + join_.join_timeout, now);
    actions_.emplace_back(action::Send{std::move(join)});
    for (const JobMessage& message : journal_) actions_.emplace_back(action::Send{message});
    if (symptoms_) send(*symptoms_);
    if (!has_lease()) return;
    link_deadline_ = now + join_.heartbeat_timeout;
    // The daemon's first word acknowledges the Join. A lease already under way needs a heartbeat, at once.
    next_heartbeat_ = running_ ? now : now + join_.heartbeat_timeout / 4;
    if (!running_) lease_end_ = link_deadline_;
}

void Lifecycle::dial_failed(std::string why, DialFailure failure) {
    dial_error_ = std::move(why);
    if (failure != DialFailure::passing && !standing_ && (step_.first >= 0 || join_.life > 0)) {
        conclude(stop_verdict_.value_or(daemon_lost(dial_error_)));  // An embedded daemon does not come back.
    } else if (failure == DialFailure::refused && !round_) {
        conclude(join_.fault.value_or(Verdict{exit_code::cannot_run, cat(join_.host, " cannot join: ", dial_error_)}));
    }
}

void Lifecycle::disconnected(const std::string& why, TimePoint now) {
    connected_ = false;
    next_heartbeat_ = link_deadline_ = never;
    if (verdict_ || forgotten_ || outcast_) return;
    if (!standing_ && (!resilient_ || step_.first < 0)) {
        conclude(stop_verdict_.value_or(likely_.value_or(daemon_lost(why))));
        return;
    }
    dial_error_ = why;
    actions_.emplace_back(action::Dial{});
    if (round_) {
        actions_.emplace_back(action::Say{cat(join_.host, " lost ", daemon_name_, " (", why, "); calling it again")});
    }
    settle_alone(now);
}

/// Decides what a node without a daemon does next.
void Lifecycle::settle_alone(TimePoint now) {
    // A daemon that comes back can restart the job, or at least tell the other nodes the cause.
    const bool worth_waiting = !forgotten_ && (fenced_ || (durable_ && round_));
    if (running_) {
        // Ranks that run into the end of their lease would take the news of the failure with them.
        const auto is_own_failure = [](const JobMessage& message) {
            const auto* failure = std::get_if<RankFailed>(&message);
            return failure != nullptr && !failure->lost_peer;
        };
        if (likely_ && !stopping_ && (!fenced_ || std::ranges::any_of(journal_, is_own_failure)))
            stop_ranks({SIGTERM, shutdown_timeout_, false, true});
    } else if (stop_verdict_ || (likely_ && !worth_waiting)) {
        conclude(stop_verdict_ ? *stop_verdict_ : *likely_);
    } else if (succeeded_alone()) {
        // Only the daemon's history is at stake, and that is not worth a long wait.
        give_up_at_ = durable_ && !forgotten_ ? now + join_.heartbeat_timeout : now;
    } else if (forgotten_) {
        give_up();
    } else {
        give_up_at_ = (step_.first >= 0 ? now : started_) + join_.join_timeout;
        next_note_ = now + first_note;
    }
}

void Lifecycle::received(const JobMessage& message, TimePoint now) {
    if (verdict_ || !connected_) return;
    std::visit(
        [&](const auto& content) {
            // What only an agent may say has no handler.
            if constexpr (requires { this->on(content, now); }) this->on(content, now);
        },
        message);
}

void Lifecycle::on(const HeartbeatAck& ack, TimePoint now) {
    if (!has_lease()) return;
    const TimePoint sent = std::min(now, TimePoint{Clock::duration{ack.sent_at}});
    link_deadline_ = sent + join_.heartbeat_timeout;
    lease_end_ = link_deadline_;
    resilient_ |= ack.resilient;
    fenced_ |= ack.resilient && running_;
    if (running_ && fenced_) actions_.emplace_back(Lease{ticks(lease_end_)});
}

void Lifecycle::on(const RollCall& roll_call, TimePoint /*now*/) { actions_.emplace_back(roll_call); }
void Lifecycle::on(const Note& note, TimePoint /*now*/) { actions_.emplace_back(note); }

bool Lifecycle::reach_step(int attempt, int step) {
    if (std::pair{attempt, step} <= step_ || running_ || stop_verdict_) return false;
    if (attempt != step_.first) forget_attempt();
    step_ = {attempt, step};
    return true;
}

void Lifecycle::forget_attempt() {
    journal_.clear();
    symptoms_.reset();
    likely_.reset();
    stopping_ = spare_ = fenced_ = false;
    next_note_ = never;
}

void Lifecycle::on(const OpenStore& order, TimePoint /*now*/) {
    if (reach_step(order.attempt, opening)) actions_.emplace_back(order);
}

void Lifecycle::on(const Probe& order, TimePoint /*now*/) {
    if (reach_step(order.attempt, probing + std::clamp(order.stage, 0, freeing - 2))) actions_.emplace_back(order);
}

void Lifecycle::on(const FreePort& order, TimePoint /*now*/) {
    if (reach_step(order.attempt, freeing)) actions_.emplace_back(order);
}

void Lifecycle::on(const Round& round, TimePoint now) {
    if (!reach_step(round.attempt, running)) return;
    resilient_ |= round.resilient;
    fenced_ = round.fenced && has_lease();
    round_ = round;
    // This agent may have been frozen for a long time with the order unread.
    if (fenced_ && now >= lease_end_) {
        start_over(silence(), now);
        return;
    }
    running_ = true;
    if (fenced_) actions_.emplace_back(Lease{ticks(lease_end_)});
    actions_.emplace_back(round);
}

void Lifecycle::on(const Stop& stop, TimePoint /*now*/) {
    if (stop.attempt < step_.first) return;
    if (!round_ || round_->attempt != stop.attempt || step_.second == idle) {
        // This agent missed the round, had been told to stop, or has begun a new life since.
        reach_step(stop.attempt, running);
        answer(Ended{stop.attempt, join_.ranks});
    }
    likely_ = sanitized_failure(stop.likely);
    stop_ranks({stop.signal, shutdown_timeout_, stop.from_scheduler, stop.after_failure});
}

void Lifecycle::on(const Verdict& verdict, TimePoint /*now*/) {
    // A stop that crossed the news of success on the way still counts: this node was told to stop.
    connected_ = false;
    conclude(verdict.exit_code == 0 ? stop_verdict_.value_or(Verdict{.of_job = verdict.of_job, .lead = verdict.lead})
                                    : sanitized_failure(verdict));
}

void Lifecycle::on(const Standby& standby, TimePoint /*now*/) {
    resilient_ |= standby.resilient;
    if (running_ || stop_verdict_ || std::pair{standby.attempt, idle} <= step_) return;
    forget_attempt();
    step_ = {standby.attempt, idle};
    spare_ = standby.spare;
    actions_.emplace_back(standby);
}

void Lifecycle::on(const Dismissed& dismissed, TimePoint now) {
    resilient_ = true;
    start_over(printable(dismissed.reason, 1000), now);
}

void Lifecycle::on(const Inquire& question, TimePoint /*now*/) { actions_.emplace_back(question); }
void Lifecycle::on(const RankNews& news, TimePoint /*now*/) { actions_.emplace_back(news); }

void Lifecycle::start_over(const std::string& why, TimePoint now) {
    if (outcast_) return;
    stop_ranks({SIGKILL});
    if ((!resilient_ && !standing_) || forgotten_ || stop_verdict_ || verdict_) {
        conclude(stop_verdict_.value_or(likely_.value_or(daemon_lost(why))));
        return;
    }
    actions_.emplace_back(action::Say{cat(join_.host, " is out of the job (", why,
                                          "); asking to join again, for up to ", describe(join_.join_timeout))});
    outcast_ = true;
    connected_ = false;
    next_heartbeat_ = link_deadline_ = lease_end_ = never;
    if (!running_) begin_new_life(now);
}

void Lifecycle::begin_new_life(TimePoint now) {
    outcast_ = false;
    if (stop_verdict_) {
        conclude(*stop_verdict_);
        return;
    }
    forget_attempt();
    ++join_.life;
    join_.node_rank.reset();
    step_.second = idle;
    started_ = now;
    actions_.emplace_back(Standby{step_.first});
    actions_.emplace_back(action::Dial{});
    settle_alone(now);
}

void Lifecycle::on(const Forgotten& /*forgotten*/, TimePoint now) {
    forgotten_ = true;
    connected_ = false;
    next_heartbeat_ = link_deadline_ = never;
    dial_error_ = "it was restarted or has given the id to a new job, and no longer knows this job";
    if (running_)
        actions_.emplace_back(
            action::Say{cat(daemon_name_, ": ", dial_error_,
                            fenced_ ? "; the ranks are killed when their lease ends" : "; the ranks run on")});
    settle_alone(now);
}

void Lifecycle::answer(JobMessage message) {
    send(message);
    journal_.push_back(std::move(message));
}

bool Lifecycle::send(JobMessage message) {
    if (connected_) actions_.emplace_back(action::Send{std::move(message)});
    return connected_;
}

void Lifecycle::observe(const Symptoms& symptoms) {
    if (symptoms == symptoms_.value_or(Symptoms{symptoms.attempt})) return;
    symptoms_ = symptoms;
    send(symptoms);
}

void Lifecycle::rank_failed(RankFailed failure, TimePoint now) {
    if (!round_ || outcast_) return;
    failure.attempt = round_->attempt;
    answer(failure);
    if (!likely_ && (!failure.lost_peer || standing_)) {
        likely_ = rank_failure_verdict(failure, join_.host, round_->placement.node_rank);
    }
    if (!connected_ && !verdict_) settle_alone(now);
}

void Lifecycle::rank_finished(int rank) {
    const auto is_such_news = [](const JobMessage& message) { return std::holds_alternative<RankFinished>(message); };
    if (round_ && !stopping_ && std::ranges::none_of(journal_, is_such_news))
        answer(RankFinished{round_->attempt, rank});
}

void Lifecycle::ranks_ended(int stopped, TimePoint now) {
    if (!std::exchange(running_, false) || !round_) return;
    answer(Ended{round_->attempt, stopped});
    if (verdict_) {
        conclude(*verdict_);
    } else if (outcast_) {
        begin_new_life(now);
    } else if (!connected_) {
        settle_alone(now);
    } else if (impatient_) {
        give_up_at_ = now + courtesy;
    } else if (!likely_ && !stop_verdict_) {
        next_note_ = now + long_wait;
    }
}

void Lifecycle::lease_ran_out(TimePoint now) {
    lease_end_ = never;
    if (running_) start_over(silence(), now);
}

void Lifecycle::fault(const Verdict& verdict, TimePoint now) {
    if (!likely_) likely_ = verdict;
    answer(Fault{verdict});
    if (!connected_ && !verdict_) settle_alone(now);
}

void Lifecycle::stop_requested(const StopRequest& request, TimePoint now) {
    if (!stop_verdict_) stop_verdict_ = stop_verdict(request);
    impatient_ |= request.kill;
    // The ranks here need not wait for the daemon's echo.
    stop_ranks({signal_for_ranks(request), shutdown_timeout_, request.from_scheduler});
    if (verdict_) return;
    answer(request);
    if (!connected_) {
        settle_alone(now);
    } else if (!running_ && (impatient_ || !round_)) {
        give_up_at_ = std::min(give_up_at_, now + courtesy);
    }
}

void Lifecycle::stop_ranks(action::StopRanks order) {
    if (!running_) return;
    stopping_ = true;
    order.from_scheduler &= order.signal != SIGKILL;
    actions_.emplace_back(order);
}

void Lifecycle::abort(const Verdict& verdict, Duration grace) {
    if (!verdict_) {
        verdict_ = verdict;
        // Or the daemon would only see the ranks end.
        if (running_ && !stop_verdict_ && verdict.exit_code != 0) send(Fault{verdict});
    }
    give_up_at_ = next_note_ = never;
    if (running_) {
        if (!stopping_ || grace < shutdown_timeout_) stop_ranks({SIGTERM, grace});
    } else if (!std::exchange(exited_, true)) {
        actions_.emplace_back(action::Exit{*verdict_});
    }
}

void Lifecycle::advance_to(TimePoint now) {
    if (exited_) return;
    if (running_ && fenced_ && now >= lease_end_) lease_ran_out(now);
    if (now >= link_deadline_) disconnected(silence(), now);
    if (now >= next_heartbeat_) {
        next_heartbeat_ = now + join_.heartbeat_timeout / 4;
        actions_.emplace_back(action::Send{Heartbeat{ticks(now), running_ && fenced_}});
    }
    if (now >= give_up_at_) give_up();
    if (now >= next_note_) {
        next_note_ = connected_ ? never : now + note_interval;
        actions_.emplace_back(action::Say{
            connected_ ? cat("the ranks on ", join_.host, " have finished; waiting for those of the other nodes")
                       : cat(join_.host, " is waiting for ", daemon_name_, " (", dial_error_, ')')});
    }
}

bool Lifecycle::succeeded_alone() const {
    return round_ && step_.second == running && join_.members == 1 && !likely_ && !resilient_;
}

void Lifecycle::give_up() {
    if (stop_verdict_ || likely_) {
        conclude(stop_verdict_ ? *stop_verdict_ : *likely_);
    } else if (succeeded_alone()) {
        conclude({});
    } else if (round_ && step_.second == running) {
        conclude({exit_code::cannot_run, cat("the ranks on ", join_.host, " succeeded, but only ", daemon_name_,
                                             " knew about the others: ", dial_error_, "; see those nodes' output")});
    } else if (forgotten_ || step_.first >= 0) {
        conclude(daemon_lost(dial_error_));
    } else {
        conclude({exit_code::deadline, cat("--join-timeout passed: ", join_.host, " never reached ", daemon_name_, " (",
                                           dial_error_, "); check that it was started, and the address and port")});
    }
}

Verdict Lifecycle::daemon_lost(const std::string& why) const {
    return {exit_code::cannot_run,
            cat(join_.host, " lost ", daemon_name_, ": ", why, "; check both hosts and their network")};
}

std::string Lifecycle::silence() const {
    return cat("no heartbeat was answered for ", describe(join_.heartbeat_timeout));
}

TimePoint Lifecycle::next_deadline() const {
    if (exited_) return never;
    const TimePoint lease = running_ && fenced_ ? lease_end_ : never;
    return std::min({lease, link_deadline_, next_heartbeat_, give_up_at_, next_note_});
}

std::string_view Lifecycle::state() const {
    if (verdict_ || stopping_) return "stopping";
    if (step_.second == running) return "running";
    if (spare_) return "spare";
    return step_.first < 0 || step_.second == idle ? "waiting" : "starting";
}

std::vector<Action> Lifecycle::take_actions() { return std::exchange(actions_, {}); }

}  // namespace dlaunch
