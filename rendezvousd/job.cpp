// Who belongs to a job, and its clock. job_attempt.cpp has the course of one attempt.

#include "rendezvousd/job.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/failure.hpp"
#include "common/verdicts.hpp"
#include "rendezvousd/node_checks.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_roll_call = 2s;
constexpr Duration roll_call_interval = 5s;

}  // namespace

void Job::join(LinkId link, Member member, TimePoint now) {
    const auto turn_away = [&](const Verdict& verdict) { outbox_.push_back({link, verdict}); };
    Join& join = member.join;
    join.host = printable(join.host);
    if (const std::string flaw = find_flaw(join); !flaw.empty()) {
        turn_away({exit_code::bad_input, cat(member.name(), " cannot join: ", flaw)});
        return;
    }
    if (const auto known = roster_.find(join.agent)) {
        resume(link, *known, now);
        return;
    }
    if (verdict_ && order_.empty()) {
        --latecomers_;
        turn_away(*verdict_);
        return;
    }

    std::optional<Verdict> problem;
    if (std::string conflict = roster_.find_conflict(member); !conflict.empty()) {
        problem = {exit_code::bad_input, std::move(conflict)};
    } else if (join.fault) {
        problem = sanitized_failure(*join.fault);
    }
    if (!problem) {
        admit(link, std::move(member), now);
        return;
    }
    turn_away(*problem);
    // Once a round has formed, a stray agent is no reason to end it.
    if (phase_ != Phase::gathering) return;
    latecomers_ = join.members - static_cast<int>(roster_.members().size()) - 1;
    finish(*problem);
}

void Job::admit(LinkId link, Member member, TimePoint now) {
    if (roster_.members().empty()) {
        gathering_since_ = now;
        join_deadline_ = never;
        next_note_ = now + first_roll_call;
    }
    join_deadline_ = std::min(join_deadline_, now + member.join.join_timeout);
    const Duration heartbeat_timeout = member.join.heartbeat_timeout;
    const MemberId id = roster_.add(std::move(member));
    seats_[id].link = link;
    by_link_[link] = id;
    liveness_.track(id, heartbeat_timeout, now);
    if (!roster_.complete()) return;

    order_ = roster_.in_order();
    if (passes_checks()) begin_attempt();
}

bool Job::passes_checks() {
    std::vector<JobFinding> findings = check_nodes(members_in_order());
    const bool fatal = std::ranges::all_of(members_in_order(),
                                           [](const Member* member) { return member->join.report.errors_are_fatal; });
    if (fatal && !findings.empty() && findings.front().is_error) {
        std::erase_if(findings, [](const JobFinding& finding) { return !finding.is_error; });
        finish(
            {exit_code::cannot_run, describe(findings, "") + "\nno rank was started; --no-checks goes on regardless"});
        return false;
    }
    // Once for the job, and not once for each node.
    const auto first_link = seats_.at(order_.front()).link;
    if (first_link && !findings.empty()) outbox_.push_back({*first_link, Note{describe(findings, "warning: ")}});
    return true;
}

void Job::resume(LinkId link, MemberId id, TimePoint now) {
    Seat& seat = seats_.at(id);
    if (verdict_ || seat.lost) {
        outbox_.push_back({link, verdict_.value_or(blame_.verdict())});
        return;
    }
    if (seat.link) by_link_.erase(*seat.link);
    seat.link = link;
    by_link_[link] = id;
    liveness_.heard_from(id, now);
    if (seat.last_order) outbox_.push_back({link, *seat.last_order});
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
    liveness_.heard_from(id, now);
    if (const auto link = seats_.at(id).link) outbox_.push_back({*link, HeartbeatAck{heartbeat.sent_at}});
}

void Job::link_closed(LinkId link, bool deliberately, TimePoint now) {
    const auto entry = by_link_.extract(link);
    if (!entry) return;
    seats_.at(entry.mapped()).link.reset();
    // Only a standing daemon can be dialled again. Until the round forms, that counts as a fresh join.
    if (!verdict_ && (deliberately || !standing_ || phase_ == Phase::gathering)) {
        lose(entry.mapped(), "its agent exited, or its connection broke", now);
    }
}

void Job::lose(MemberId id, std::string_view how, TimePoint now) {
    Seat& seat = seats_.at(id);
    const std::string name = roster_.at(id).name();
    const std::string node = order_.empty() ? name : cat("node ", seat.placement.node_rank, ", ", name);
    const Verdict loss = loss_verdict(node, how);
    seat.lost = true;
    liveness_.forget(id);
    if (phase_ != Phase::gathering) blame_.node_failed(loss);
    if (const auto link = std::exchange(seat.link, std::nullopt)) {
        by_link_.erase(*link);
        outbox_.push_back({*link, phase_ == Phase::gathering ? loss : blame_.verdict()});
    }

    if (phase_ == Phase::gathering) {
        seats_.erase(id);
        roster_.remove(id);
        return;
    }
    awaited_.erase(id);
    break_off(now);
}

void Job::advance_to(TimePoint now) {
    if (verdict_) return;
    for (const MemberId id : liveness_.advance_to(now, ranks_run() && !fenced())) {
        if (!verdict_) lose(id, cat("no heartbeat for ", describe(roster_.at(id).join.heartbeat_timeout)), now);
    }

    const Duration waited = std::chrono::round<std::chrono::seconds>(now - gathering_since_);
    if (phase_ == Phase::gathering && now >= join_deadline_) {
        finish({exit_code::deadline, cat("--join-timeout passed: ", roster_.roll_call(),
                                         "; check that dlaunch was started there and can reach this job")});
    } else if (phase_ == Phase::gathering && now >= next_note_) {
        tell_all(RollCall{cat("waiting for ", describe(waited), ": ", roster_.roll_call())});
        next_note_ = now + roll_call_interval;
    } else if (phase_ == Phase::running && now >= culprit_deadline_) {
        stop_ranks(SIGTERM, false, now);
    } else if (phase_ == Phase::stopping && now >= next_note_) {
        tell_all(Note{cat(blame_.verdict().reason, "\nwaiting for the ranks on ", describe_awaited(),
                          " to end; they are killed after --shutdown-timeout, or at a second Ctrl-C")});
        next_note_ = never;
    }
}

TimePoint Job::next_deadline() const {
    if (verdict_) return never;
    TimePoint deadline = never;
    if (phase_ == Phase::gathering) deadline = std::min(join_deadline_, next_note_);
    if (phase_ == Phase::running) deadline = culprit_deadline_;
    if (phase_ == Phase::stopping) deadline = next_note_;
    return std::min(deadline, liveness_.next_deadline());
}

void Job::finish(const Verdict& verdict) {
    phase_ = Phase::finished;
    verdict_ = verdict;
    tell_all(verdict);
}

void Job::order(MemberId id, const JobMessage& message) {
    Seat& seat = seats_.at(id);
    if (seat.lost) return;
    seat.last_order = message;
    if (seat.link) outbox_.push_back({*seat.link, message});
}

void Job::order_all(const JobMessage& message) {
    for (const MemberId id : order_) order(id, message);
}

void Job::tell_all(const JobMessage& message) {
    for (const auto& [id, seat] : seats_) {
        if (seat.link) outbox_.push_back({*seat.link, message});
    }
}

std::vector<Envelope> Job::take_outbox() { return std::exchange(outbox_, {}); }

std::string Job::describe_awaited() const {
    std::vector<std::string> hosts;
    for (const MemberId id : order_) {
        const std::string& host = roster_.at(id).join.host;
        if (awaited_.contains(id) && (hosts.empty() || hosts.back() != host)) hosts.push_back(host);
    }
    return list_some(hosts);
}

}  // namespace dlaunch
