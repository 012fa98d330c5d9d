// A job's messages, its clock and its end.

#include "rendezvousd/job/job.hpp"

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

constexpr Duration roll_call_interval = 5s;

std::string describe_slow_stop(const Verdict& cause, const std::string& hosts, bool was_told_to_stop) {
    return fmt::format("{}{}{}\nwaiting for the ranks on {} to end; they are killed after --shutdown-timeout{}",
                       cause.reason, cause.details.stacks.empty() ? "" : "\n", cause.details.stacks, hosts,
                       was_told_to_stop ? ", or at a second Ctrl-C" : "");
}

}  // namespace

template <class Message>
void Job::tell_all(Message message) {
    const auto tell = [&](const Seat& seat) {
        if (!seat.link) return;
        outbox_.push_back({*seat.link, message});
        if constexpr (requires { message.lead; }) message.lead = false;
    };
    for (const MemberId id : order_) tell(seats_.at(id));
    for (const auto& [id, seat] : seats_) {
        if (!seat.placement) tell(seat);
    }
}

void Job::announce(std::string text) { tell_all(Note{std::move(text)}); }

/// When to give up on a job of which nobody has been heard. Ranks that have no fence may run on for long.
TimePoint Job::abandon_at() const {
    if (!liveness_.cut_off()) return never;
    if (blame_.was_told_to_stop()) return liveness_.last_heard();
    return liveness_.last_heard() + terms().heartbeat_timeout +
           (fenced() || !ranks_run() ? terms().join_timeout : Duration{24h});
}

void Job::receive(LinkId link, const JobMessage& message, TimePoint now) {
    const auto found = by_link_.find(link);
    if (found == by_link_.end() || verdict_) return;
    const MemberId id = found->second;
    std::visit(
        [&](const auto& content) {
            // What only the daemon may say has no handler.
            if constexpr (requires { this->on(id, content, now); }) this->on(id, content, now);
        },
        message);
}

void Job::on(MemberId id, const Heartbeat& heartbeat, TimePoint now) {
    Seat& seat = seats_.at(id);
    liveness_.heard_from(id, now);
    seat.fenced |= heartbeat.fenced;
    if (seat.link) outbox_.push_back({*seat.link, HeartbeatAck{heartbeat.sent_at, resilient_}});
}

void Job::on(MemberId id, const StopRequest& request, TimePoint now) {
    if (request.signal < 1 || request.signal >= NSIG) return;
    const bool is_spare = phase_ != Phase::gathering && !seats_.at(id).placement;
    if (request.may_leave && (terms().recovery.elastic() || is_spare) && !blame_.was_told_to_stop()) {
        seats_.at(id).told = request;
        let_leave(id, stop_verdict(request), now);
        return;
    }
    stop(request, now);
}

void Job::stop(const StopRequest& request, TimePoint now) {
    if (verdict_) return;
    changed_ = true;
    blame_.told_to_stop(stop_verdict(request));
    if (ranks_run()) {
        stop_ranks(signal_for_ranks(request), request.from_scheduler, now);
    } else {
        finish(blame_.verdict());
    }
}

void Job::advance_to(TimePoint now) {
    if (verdict_) return;
    if (now >= abandon_at()) {
        abandon(fmt::format("no heartbeat for {}", describe(time_until(now, liveness_.last_heard()))));
        return;
    }
    for (const MemberId id : liveness_.advance_to(now, standing_ && phase_ != Phase::gathering)) {
        if (verdict_ || !roster_.members().contains(id)) continue;
        lose(id, fmt::format("no heartbeat for {}", describe(roster_.at(id).join.heartbeat_timeout)), false, now);
    }
    conclude_inquiries(now);

    if (forming()) form_or_wait(now);
    if (forming() && (now >= next_note_ || now >= next_count_)) {
        const Duration waited = std::chrono::round<std::chrono::seconds>(now - phase_began_);
        if (round_members().empty() || phase_ == Phase::gathering)
            tell_all(
                RollCall{fmt::format("waiting for {}: {}", describe(waited), describe_shortage()), now < next_note_});
        if (now >= next_note_) next_note_ = now + roll_call_interval;
        next_count_ = never;
    } else if (phase_ == Phase::running && now >= culprit_deadline_) {
        stop_ranks(SIGTERM, false, now);
    } else if (phase_ == Phase::running && now >= last_call_) {
        grow(now);
    } else if (phase_ == Phase::stopping && now >= next_note_) {
        Verdict cause = blame_.verdict();
        if (stopped_for_change_) cause.reason = change_;
        announce(describe_slow_stop(cause, describe_awaited(), blame_.was_told_to_stop()));
        next_note_ = never;
    }
}

TimePoint Job::next_deadline() const {
    if (verdict_) return never;
    TimePoint deadline = never;
    if (forming()) deadline = std::min({join_deadline_, next_note_, next_count_, last_call_});
    if (phase_ == Phase::running) deadline = std::min(culprit_deadline_, last_call_);
    if (phase_ == Phase::stopping) deadline = next_note_;
    for (const auto& [id, inquiry] : inquiries_) deadline = std::min(deadline, inquiry.deadline);
    return std::min({deadline, liveness_.next_deadline(), abandon_at()});
}

void Job::abandon(std::string_view why) {
    finish(blame_.was_told_to_stop() ? blame_.verdict() : loss_verdict("every node", why));
}

void Job::finish(Verdict verdict) {
    phase_ = Phase::finished;
    changed_ = true;
    verdict.of_job = true;
    verdict_ = verdict;
    tell_all(std::move(verdict));
}

void Job::order(MemberId id, const JobMessage& message) {
    Seat& seat = seats_.at(id);
    seat.last_order = message;
    if (seat.link) outbox_.push_back({*seat.link, message});
}

void Job::order_all(const JobMessage& message) {
    for (const MemberId id : order_) order(id, message);
}

std::vector<Envelope> Job::take_outbox() { return std::exchange(outbox_, {}); }

}  // namespace dlaunch
