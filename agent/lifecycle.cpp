// An agent's link to the daemon, its lease, and its verdict. lifecycle_attempt.cpp has the rest.

#include "agent/lifecycle.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_note = 2s;
constexpr Duration note_interval = 5s;

std::int64_t ticks(TimePoint time) { return time.time_since_epoch().count(); }

}  // namespace

Lifecycle::Lifecycle(Join join, std::string daemon_name, Duration shutdown_timeout, TimePoint now)
    : join_{std::move(join)},
      daemon_name_{std::move(daemon_name)},
      shutdown_timeout_{shutdown_timeout},
      started_{now},
      resilient_{join_.recovery.expects_losses()},
      likely_{join_.fault},
      give_up_at_{now + (join_.fault ? exit_notice_timeout : join_.join_timeout)},
      next_note_{join_.fault ? never : now + first_note} {
    actions_.emplace_back(action::Dial{});
}

void Lifecycle::connected(const Welcome& welcome, TimePoint now) {
    if (outcast_ || verdict_) return;
    if (round_) actions_.emplace_back(action::Say{fmt::format("reached {} again", daemon_name_)});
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
        conclude(join_.fault.value_or(
            Verdict{exit_code::cannot_run, fmt::format("{} cannot join: {}", join_.host, dial_error_)}));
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
        actions_.emplace_back(
            action::Say{fmt::format("{} lost {} ({}); calling it again", join_.host, daemon_name_, why)});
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
    pass_on_lease();
}

void Lifecycle::pass_on_lease() {
    if (running_ && fenced_) actions_.emplace_back(Lease{ticks(lease_end_)});
}

void Lifecycle::on(const RollCall& roll_call, TimePoint /*now*/) { actions_.emplace_back(roll_call); }
void Lifecycle::on(const Note& note, TimePoint /*now*/) { actions_.emplace_back(note); }

void Lifecycle::on(const Verdict& verdict, TimePoint /*now*/) {
    // A stop that crossed the news of success on the way still counts: this node was told to stop.
    connected_ = false;
    conclude(verdict.exit_code == 0 ? stop_verdict_.value_or(Verdict{.of_job = verdict.of_job, .lead = verdict.lead})
                                    : sanitized_failure(verdict));
}

void Lifecycle::on(const Dismissed& dismissed, TimePoint now) {
    resilient_ = true;
    start_over(printable(dismissed.reason, 1000), now);
}

void Lifecycle::on(const Inquire& question, TimePoint /*now*/) { actions_.emplace_back(question); }
void Lifecycle::on(const RankStatus& status, TimePoint /*now*/) { actions_.emplace_back(status); }

void Lifecycle::start_over(const std::string& why, TimePoint now) {
    if (outcast_) return;
    stop_ranks({SIGKILL});
    if ((!resilient_ && !standing_) || forgotten_ || stop_verdict_ || verdict_) {
        conclude(stop_verdict_.value_or(likely_.value_or(daemon_lost(why))));
        return;
    }
    actions_.emplace_back(action::Say{fmt::format("{} is out of the job ({}); asking to join again, for up to {}",
                                                  join_.host, why, describe(join_.join_timeout))});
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
            action::Say{fmt::format("{}: {}{}", daemon_name_, dial_error_,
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

void Lifecycle::lease_ran_out(TimePoint now) {
    lease_end_ = never;
    if (running_) start_over(silence(), now);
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
            connected_ ? fmt::format("the ranks on {} have finished; waiting for those of the other nodes", join_.host)
                       : fmt::format("{} is waiting for {} ({})", join_.host, daemon_name_, dial_error_)});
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
        conclude(
            {exit_code::cannot_run,
             fmt::format("the ranks on {} succeeded, but only {} knew about the others: {}; see those nodes' output",
                         join_.host, daemon_name_, dial_error_)});
    } else if (forgotten_ || step_.first >= 0) {
        conclude(daemon_lost(dial_error_));
    } else {
        conclude(
            {exit_code::deadline,
             fmt::format(
                 "--join-timeout passed: {} never reached {} ({}); check that it was started, and the address and port",
                 join_.host, daemon_name_, dial_error_)});
    }
}

Verdict Lifecycle::daemon_lost(const std::string& why) const {
    return {exit_code::cannot_run,
            fmt::format("{} lost {}: {}; check both hosts and their network", join_.host, daemon_name_, why)};
}

std::string Lifecycle::silence() const {
    return fmt::format("no heartbeat was answered for {}", describe(join_.heartbeat_timeout));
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
