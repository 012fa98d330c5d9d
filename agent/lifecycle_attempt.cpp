// An agent's part in one attempt: the daemon's orders, and what becomes of the ranks.

#include <algorithm>
#include <csignal>
#include <utility>

#include "agent/lifecycle.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

constexpr Duration long_wait = 60s;

}  // namespace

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
    pass_on_lease();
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

void Lifecycle::on(const Standby& standby, TimePoint /*now*/) {
    resilient_ |= standby.resilient;
    if (running_ || stop_verdict_ || std::pair{standby.attempt, idle} <= step_) return;
    forget_attempt();
    step_ = {standby.attempt, idle};
    spare_ = standby.spare;
    actions_.emplace_back(standby);
}

void Lifecycle::observe(const Symptoms& symptoms) {
    if (symptoms == symptoms_.value_or(Symptoms{symptoms.attempt})) return;
    symptoms_ = symptoms;
    send(symptoms);
}

void Lifecycle::rank_failed(RankFailed failure, TimePoint now) {
    if (!round_ || outcast_) return;
    failure.attempt = round_->attempt;
    if (!likely_ && (!failure.lost_peer || standing_)) {
        likely_ = rank_failure_verdict(failure, join_.host, round_->placement.node_rank);
    }
    answer(std::move(failure));
    if (!connected_ && !verdict_) settle_alone(now);
}

void Lifecycle::rank_finished(int rank) {
    const auto is_rank_finished = [](const JobMessage& message) {
        return std::holds_alternative<RankFinished>(message);
    };
    if (round_ && !stopping_ && std::ranges::none_of(journal_, is_rank_finished))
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
        give_up_at_ = now + exit_notice_timeout;
    } else if (!likely_ && !stop_verdict_) {
        next_note_ = now + long_wait;
    }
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
        give_up_at_ = std::min(give_up_at_, now + exit_notice_timeout);
    }
}

void Lifecycle::stop_ranks(action::StopRanks order) {
    if (!running_) return;
    stopping_ = true;
    order.from_scheduler &= order.signal != SIGKILL;
    actions_.emplace_back(order);
}

}  // namespace dlaunch
