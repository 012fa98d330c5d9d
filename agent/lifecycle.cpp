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

std::int64_t ticks(TimePoint time) { return time.time_since_epoch().count(); }

}  // namespace

Lifecycle::Lifecycle(Join join, std::string daemon_name, Duration shutdown_timeout, TimePoint now)
    : join_{std::move(join)},
      daemon_name_{std::move(daemon_name)},
      shutdown_timeout_{shutdown_timeout},
      started_{now},
      likely_{join_.fault},
      give_up_at_{now + (join_.fault ? courtesy : join_.join_timeout)},
      next_note_{join_.fault ? never : now + first_note} {
    actions_.emplace_back(action::Dial{});
}

void Lifecycle::connected(bool standing, TimePoint now) {
    if (round_) actions_.emplace_back(action::Say{cat("reached ", daemon_name_, " again")});
    connected_ = true;
    standing_ = standing;
    next_note_ = never;
    if (!join_.fault && !stop_verdict_) give_up_at_ = never;

    Join join = join_;
    join.join_timeout = time_until(started_ + join_.join_timeout, now);
    join.resuming = step_.first >= 0;
    actions_.emplace_back(action::Send{std::move(join)});
    for (const JobMessage& message : journal_) actions_.emplace_back(action::Send{message});

    if (!has_lease()) return;
    link_deadline_ = now + join_.heartbeat_timeout;
    // The daemon's first word acknowledges the Join. A lease already under way needs a heartbeat, at once.
    next_heartbeat_ = running_ ? now : now + join_.heartbeat_timeout / 4;
    if (!running_) lease_end_ = link_deadline_;
}

void Lifecycle::dial_failed(std::string why, bool for_good) {
    dial_error_ = std::move(why);
    if (for_good && !round_) {
        conclude(join_.fault.value_or(Verdict{exit_code::cannot_run, cat(join_.host, " cannot join: ", dial_error_)}));
    }
}

void Lifecycle::disconnected(const std::string& why, TimePoint now) {
    connected_ = false;
    next_heartbeat_ = link_deadline_ = never;
    if (verdict_ || forgotten_) return;
    if (!standing_) {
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
    if (running_) {
        if (likely_ && !stopping_) stop_ranks(SIGTERM, false, shutdown_timeout_);
    } else if (stop_verdict_ || likely_) {
        conclude(stop_verdict_ ? *stop_verdict_ : *likely_);
    } else if (round_ && step_.second == running && join_.members == 1) {
        conclude({});
    } else if (forgotten_) {
        give_up();
    } else {
        give_up_at_ = (round_ ? now : started_) + join_.join_timeout;
        next_note_ = now + first_note;
    }
}

void Lifecycle::received(const JobMessage& message, TimePoint now) {
    if (verdict_) return;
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
    lease_end_ = link_deadline_ = sent + join_.heartbeat_timeout;
    if (running_ && round_ && round_->fenced) actions_.emplace_back(Lease{ticks(lease_end_)});
}

void Lifecycle::on(const RollCall& roll_call, TimePoint /*now*/) { actions_.emplace_back(roll_call); }
void Lifecycle::on(const Note& note, TimePoint /*now*/) { actions_.emplace_back(note); }

bool Lifecycle::reach_step(int attempt, int step) {
    if (std::pair{attempt, step} <= step_ || running_ || stop_verdict_) return false;
    if (attempt != step_.first) {
        journal_.clear();
        likely_.reset();
        stopping_ = false;
        next_note_ = never;
    }
    step_ = {attempt, step};
    return true;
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

void Lifecycle::on(const Round& round, TimePoint /*now*/) {
    if (!reach_step(round.attempt, running)) return;
    round_ = round;
    running_ = true;
    actions_.emplace_back(round);
    if (round.fenced && has_lease()) actions_.emplace_back(Lease{ticks(lease_end_)});
}

void Lifecycle::on(const Stop& stop, TimePoint /*now*/) {
    if (stop.attempt < step_.first) return;
    if (!round_ || round_->attempt != stop.attempt) {
        // The round never began here: this agent missed it, or had been told to stop.
        reach_step(stop.attempt, running);
        answer(Ended{stop.attempt});
    }
    likely_ = sanitized_failure(stop.likely);
    stop_ranks(stop.signal, stop.from_scheduler, shutdown_timeout_);
}

void Lifecycle::on(const Verdict& verdict, TimePoint /*now*/) {
    // A stop that crossed the news of success on the way still counts: this node was told to stop.
    conclude(verdict.exit_code == 0 ? stop_verdict_.value_or(Verdict{}) : sanitized_failure(verdict));
}

void Lifecycle::on(const Forgotten& /*forgotten*/, TimePoint now) {
    forgotten_ = true;
    connected_ = false;
    next_heartbeat_ = link_deadline_ = never;
    dial_error_ = "it was restarted or has given the id to a new job, and no longer knows this job";
    if (running_) actions_.emplace_back(action::Say{cat(daemon_name_, ": ", dial_error_, "; the ranks run on")});
    settle_alone(now);
}

void Lifecycle::answer(JobMessage message) {
    if (connected_) actions_.emplace_back(action::Send{message});
    journal_.push_back(std::move(message));
}

void Lifecycle::rank_failed(RankFailed failure, TimePoint now) {
    if (!round_) return;
    failure.attempt = round_->attempt;
    answer(failure);
    if (!likely_ && (!failure.lost_peer || standing_)) {
        likely_ = rank_failure_verdict(failure, join_.host, round_->placement.node_rank);
    }
    if (!connected_ && !verdict_) settle_alone(now);
}

void Lifecycle::ranks_ended(TimePoint now) {
    if (!std::exchange(running_, false) || !round_) return;
    answer(Ended{round_->attempt});
    if (verdict_) {
        conclude(*verdict_);
    } else if (!connected_) {
        settle_alone(now);
    } else if (impatient_) {
        give_up_at_ = now + courtesy;
    } else if (!likely_ && !stop_verdict_) {
        next_note_ = now + long_wait;
    }
}

void Lifecycle::lease_ran_out() {
    stop_ranks(SIGKILL, false, {});
    conclude(stop_verdict_.value_or(likely_.value_or(daemon_lost(silence()))));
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
    stop_ranks(signal_for_ranks(request), request.from_scheduler, shutdown_timeout_);
    if (verdict_) return;
    answer(request);
    if (!connected_) {
        settle_alone(now);
    } else if (!running_ && (impatient_ || !round_)) {
        give_up_at_ = std::min(give_up_at_, now + courtesy);
    }
}

void Lifecycle::stop_ranks(int signal, bool from_scheduler, Duration grace) {
    if (!running_) return;
    stopping_ = true;
    actions_.emplace_back(StopRanks{signal, grace, from_scheduler && signal != SIGKILL});
}

void Lifecycle::abort(const Verdict& verdict, Duration grace) {
    if (!verdict_) verdict_ = verdict;
    give_up_at_ = next_note_ = never;
    if (running_) {
        if (!stopping_ || grace < shutdown_timeout_) stop_ranks(SIGTERM, false, grace);
    } else if (!std::exchange(exited_, true)) {
        actions_.emplace_back(action::Exit{*verdict_});
    }
}

void Lifecycle::advance_to(TimePoint now) {
    if (exited_) return;
    if (running_ && round_ && round_->fenced && now >= lease_end_) {
        lease_end_ = never;
        lease_ran_out();
    }
    if (now >= link_deadline_) disconnected(silence(), now);
    if (now >= next_heartbeat_) {
        next_heartbeat_ = now + join_.heartbeat_timeout / 4;
        actions_.emplace_back(action::Send{Heartbeat{ticks(now)}});
    }
    if (now >= give_up_at_) give_up();
    if (now >= next_note_) {
        next_note_ = connected_ ? never : now + note_interval;
        actions_.emplace_back(action::Say{
            connected_ ? cat("the ranks on ", join_.host, " have finished; waiting for those of the other nodes")
                       : cat(join_.host, " is waiting for ", daemon_name_, " (", dial_error_, ')')});
    }
}

void Lifecycle::give_up() {
    if (stop_verdict_ || likely_) {
        conclude(stop_verdict_ ? *stop_verdict_ : *likely_);
    } else if (round_ && step_.second == running) {
        conclude({exit_code::cannot_run, cat("the ranks on ", join_.host, " succeeded, but only ", daemon_name_,
                                             " knew about the others: ", dial_error_, "; see those nodes' output")});
    } else if (forgotten_) {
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
    const TimePoint lease = running_ && round_ && round_->fenced ? lease_end_ : never;
    return std::min({lease, link_deadline_, next_heartbeat_, give_up_at_, next_note_});
}

std::vector<Action> Lifecycle::take_actions() { return std::exchange(actions_, {}); }

}  // namespace dlaunch
