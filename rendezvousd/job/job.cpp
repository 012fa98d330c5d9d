#include "rendezvousd/job/job.hpp"

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// An agent that is alive has usually called again by then.
constexpr Duration time_to_call_again = 2s;

}  // namespace

Job::Job(const SavedJob& saved, TimePoint now, Duration wall_offset)
    : standing_{true},
      members_{saved, now},
      outbox_{members_},
      cycle_{saved.header, wall_offset, members_, outbox_, now},
      launch_{saved.header.launch},
      outcome_unknown_{saved.header.outcome_unknown} {}

void Job::join(LinkId link, const Join& join, const Route& route, TimePoint now) {
    Member member = member_of(join, route);
    member.host = printable(member.host);
    if (const std::string flaw = find_flaw(join); !flaw.empty()) {
        outbox_.send(link, Verdict{exit_code::bad_input, fmt::format("{} cannot join: {}", member.name(), flaw)});
        return;
    }
    if (const std::optional<Verdict>& ended = verdict()) {
        if (!knows(join.agent)) --latecomers_;
        if (!knows(join.agent) && ended->exit_code == 0)
            outbox_.send(link, Note{fmt::format(
                                   "{} came after the job had succeeded, and ran nothing{}", member.host,
                                   join.launch.empty() ? "; for a job of its own, give it another --rdzv-id" : "")});
        if (knows(join.agent)) answer(link, {.id = report_query_id, .history = true}, now);
        outbox_.send(link, *ended);
        return;
    }
    if (recognize(link, join, now)) return;
    if (is_of_another_launch(join)) {
        outbox_.send(link, Verdict{exit_code::bad_input,
                                   fmt::format("{} cannot join: another launch runs a job of this id; give each job "
                                               "its own --rdzv-id",
                                               member.name())});
        return;
    }
    if (launch_.empty()) launch_ = join.launch;

    const JobSettings requested = settings_of(join);
    const std::optional<Verdict> objection = members_.roster().objection_to(member, requested, join.fault);
    if (!objection) {
        const MemberId id = members_.add(std::move(member), requested, now);
        outbox_.connect(id, link);
        cycle_.member_joined(id, requested.join_timeout, members_, outbox_, now);
        return;
    }
    outbox_.send(link, *objection);
    // Once a round has formed, a stray agent is no reason to end it.
    if (!cycle_.gathering()) return;
    cycle_.finish(*objection, members_, outbox_, now);
    latecomers_ = requested.members + requested.recovery.spares - members_.roster().size() - 1;
}

bool Job::is_of_another_launch(const Join& join) const {
    return !launch_.empty() && !join.launch.empty() && join.launch != launch_;
}

bool Job::recognize(LinkId link, const Join& join, TimePoint now) {
    if (const auto id = members_.roster().find(join.agent)) {
        const int known_life = members_.at(*id).life;
        if (join.life < known_life) return true;
        if (join.life > known_life) outbox_.forget_order(*id);
        outbox_.connect(*id, link);
        members_.liveness().heard_from(*id, now);
        if (join.life == known_life) return true;
        members_.set_life(*id, join.life);
        revive(*id, now);
        return true;
    }
    const FormerRecord* former = members_.former(join.agent);
    if (former == nullptr || (join.life > former->life && members_.resilient())) return false;
    outbox_.send(link, members_.resilient() ? JobMessage{Dismissed{former->why.reason}} : former->why);
    return true;
}

void Job::revive(MemberId id, TimePoint now) {
    Attempt& attempt = cycle_.attempt();
    if (members_.is_spare(id) || (cycle_.ranks_run() && !attempt.has_ranks(id))) return;
    const Member& member = members_.at(id);
    if (!attempt.blame().knows_cause())
        cycle_.note_change(
            id, fmt::format("{} was out of touch with the daemon, and had to kill its ranks", member.host), members_);
    if (!cycle_.ranks_run()) {
        cycle_.regroup({}, members_, outbox_, now);
        return;
    }
    attempt.ranks_killed(id, member.ranks);
    attempt.terminate_for_change(members_, outbox_, now);
    cycle_.break_off(members_, outbox_, now);
}

void Job::let_leave(MemberId id, const Verdict& verdict, TimePoint now) {
    Attempt& attempt = cycle_.attempt();
    if (members_.presence(id) == Presence::leaving) return;
    const bool in_round = !members_.is_spare(id);
    const std::string who = in_round ? fmt::format("node {}", members_.placement(id).node_rank) : "a spare";
    cycle_.note_departure(id, fmt::format("{} left: {}", who, verdict.reason), members_, now);
    if (attempt.has_ranks(id)) {
        members_.begin_leaving(id, verdict);
        if (attempt.state() == Attempt::State::running) attempt.terminate_for_change(members_, outbox_, now);
        return;
    }
    remove(id, verdict, verdict);
    if (cycle_.ranks_run()) return;
    if (members_.roster().empty()) {
        cycle_.finish(verdict, members_, outbox_, now);
    } else if (in_round) {
        cycle_.regroup({}, members_, outbox_, now);
    }
}

void Job::link_closed(LinkId link, bool deliberately, TimePoint now) {
    const std::optional<MemberId> id = outbox_.disconnect(link);
    // Until the first round forms, calling again counts as a fresh join.
    const bool may_call_again = (standing_ || members_.resilient()) && !cycle_.gathering();
    if (!id || verdict()) return;
    if (deliberately || !may_call_again) {
        lose(*id, "its agent exited, or its connection broke", deliberately, {}, now);
    } else {
        report_broken_links_at_ = std::min(report_broken_links_at_, now + time_to_call_again);
    }
}

void Job::report_broken_links() {
    report_broken_links_at_ = never;
    std::vector<MemberId> awaited = members_.round();
    std::erase_if(awaited, [&](MemberId id) { return !members_.roster().contains(id) || outbox_.has_link(id); });
    if (awaited.empty()) return;
    outbox_.announce(members_,
                     fmt::format("the connection to {} broke; it has --heartbeat-timeout ({}) to call again",
                                 list_some(members_.hosts_of(awaited)), describe(settings().heartbeat_timeout)));
}

void Job::lose(MemberId id, std::string_view how, bool confirmed, Duration silence, TimePoint now) {
    Attempt& attempt = cycle_.attempt();
    const std::string name = members_.at(id).name();
    if (members_.is_spare(id)) {
        const Verdict loss = loss_verdict(name, how);
        cycle_.note_departure(id, loss.reason, members_, now);
        remove(id, loss, members_.resilient() ? JobMessage{Dismissed{loss.reason}} : loss);
        // The spares of a job that is ending do not wait for its ranks.
        const bool is_ending = attempt.is_last() || attempt.blame().was_told_to_stop();
        if (!cycle_.gathering() && !is_ending) outbox_.announce(members_, "a spare is gone: " + loss.reason);
        return;
    }

    const Verdict loss = loss_verdict(fmt::format("node {}, {}", members_.placement(id).node_rank, name), how);
    const bool had_ranks = attempt.has_ranks(id);
    const bool may_run_on = had_ranks && !confirmed && !attempt.is_fenced(id);
    const bool is_needed = members_.presence(id) != Presence::leaving && !members_.can_do_without(id);
    if (had_ranks) attempt.timeline().node_lost(members_.at(id).host, silence, now);
    if (may_run_on || is_needed) attempt.fail_for_good(loss, now);
    cycle_.note_departure(id, loss.reason, members_, now);
    if (attempt.is_last()) {
        remove(id, attempt.blame().verdict(), attempt.blame().verdict());
    } else {
        remove(id, loss, Dismissed{loss.reason});
    }
    attempt.member_lost(id, loss, now);
    if (had_ranks && !confirmed) cycle_.lease_ended(now);
    if (attempt.is_last() || had_ranks) {
        cycle_.break_off(members_, outbox_, now);
    } else if (!cycle_.ranks_run()) {
        cycle_.regroup({}, members_, outbox_, now);
    }
}

void Job::remove(MemberId id, const Verdict& why, JobMessage last_message) {
    outbox_.remove(id, std::move(last_message));
    members_.remove(id, why);
}

void Job::receive(LinkId link, const JobMessage& message, TimePoint now) {
    const std::optional<MemberId> id = outbox_.member_at(link);
    if (!id || verdict()) return;
    if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
        on(*id, *heartbeat, now);
    } else if (const auto* request = std::get_if<StopRequest>(&message)) {
        on(*id, *request, now);
    } else if (const auto* fault = std::get_if<Fault>(&message)) {
        on(*id, *fault, now);
    } else if (const auto* query = std::get_if<Query>(&message)) {
        answer(link, *query, now);
    } else {
        cycle_.receive(*id, message, members_, outbox_, now);
    }
}

void Job::on(MemberId id, const Heartbeat& heartbeat, TimePoint now) {
    members_.liveness().heard_from(id, now);
    cycle_.note_heartbeat(members_.at(id).host, heartbeat, now);
    if (heartbeat.fenced) cycle_.attempt().note_fenced(id);
    outbox_.tell(id, HeartbeatAck{heartbeat.sent_at, members_.resilient()});
}

void Job::on(MemberId id, const StopRequest& request, TimePoint now) {
    if (request.signal < 1 || request.signal >= NSIG) return;
    const bool is_dispensable = settings().recovery.elastic() || (!cycle_.gathering() && members_.is_spare(id));
    if (request.may_leave && is_dispensable && !cycle_.attempt().blame().was_told_to_stop()) {
        members_.set_stop_request(id, request);
        let_leave(id, stop_verdict(request), now);
    } else {
        stop(request, now);
    }
}

void Job::on(MemberId id, const Fault& fault, TimePoint now) {
    const Verdict verdict = sanitized_failure(fault.verdict);
    // What goes wrong in the very first round, such as a port in use, is the user's to mend.
    const bool others_may_do_better = fault.of_node || cycle_.past_first_setup();
    if (members_.is_spare(id) || (others_may_do_better && members_.can_do_without(id))) {
        let_leave(id, verdict, now);
        return;
    }
    cycle_.attempt().fail_for_good(verdict, now);
    cycle_.break_off(members_, outbox_, now);
}

void Job::stop(const StopRequest& request, TimePoint now) { cycle_.stop(request, members_, outbox_, now); }

void Job::answer(LinkId asker, const Query& query, TimePoint now) {
    if (query.intervention) {
        InterventionReply reply = cycle_.intervene(*query.intervention, members_, outbox_, now);
        outbox_.send(asker, RankStatus{.id = query.id, .intervention = std::move(reply)});
    } else {
        cycle_.answer(asker, query, members_, outbox_, now);
    }
}

void Job::advance_to(TimePoint now) {
    if (verdict()) return;
    if (now >= abandon_at()) {
        abandon(fmt::format("no heartbeat for {}", describe(time_until(now, members_.liveness().last_heard()))));
        return;
    }
    for (const MemberId id : members_.liveness().advance_to(now, standing_ && !cycle_.gathering())) {
        if (verdict() || !members_.roster().contains(id)) continue;
        const Duration timeout = members_.at(id).heartbeat_timeout;
        lose(id, fmt::format("no heartbeat for {}", describe(timeout)), false, timeout, now);
    }
    cycle_.advance_to(members_, outbox_, now);
    if (!verdict() && now >= report_broken_links_at_) report_broken_links();
}

void Job::postpone(Duration pause) {
    members_.liveness().postpone(pause);
    cycle_.postpone(pause);
}

TimePoint Job::next_deadline() const {
    return verdict() ? never
                     : std::min({cycle_.next_deadline(), members_.liveness().next_deadline(), abandon_at(),
                                 report_broken_links_at_});
}

void Job::abandon(std::string_view why) {
    const Blame& blame = cycle_.attempt().blame();
    Verdict last = blame.was_told_to_stop() ? blame.verdict() : loss_verdict("every node", why);
    outcome_unknown_ = is_alone() && !blame.anything_amiss();
    if (outcome_unknown_) {
        last.reason = fmt::format(
            "the outcome is unknown ({}): {} may have finished while it could not reach the "
            "daemon; see the job's output",
            why, members_.at(members_.round().front()).name());
    }
    // Nothing is known of the time since.
    cycle_.finish(std::move(last), members_, outbox_, members_.liveness().last_heard());
}

bool Job::is_alone() const { return settings().members == 1 && !members_.resilient() && cycle_.ranks_run(); }

/// When to give up on a job of which nobody has been heard. Ranks that have no fence may run on for long.
TimePoint Job::abandon_at() const {
    if (!members_.liveness().cut_off()) return never;
    if (cycle_.attempt().blame().was_told_to_stop()) return members_.liveness().last_heard();
    // It may be suspended. The link of a host that is gone closes by itself, when TCP's keepalive gets no answer.
    if (live_links() > 0) return never;
    return members_.liveness().last_heard() + settings().heartbeat_timeout +
           (cycle_.fenced(members_) || !cycle_.ranks_run() ? settings().join_timeout : Duration{24h});
}

bool Job::deserted(TimePoint now) const {
    return members_.roster().empty() ||
           (members_.liveness().cut_off() && now - members_.liveness().last_heard() >= settings().heartbeat_timeout);
}

JobRecord Job::record() const {
    JobRecord header = cycle_.record(members_);
    header.launch = launch_;
    header.outcome_unknown = outcome_unknown_;
    return header;
}

std::string Job::describe_state() const {
    return outcome_unknown_ ? "outcome unknown" : cycle_.describe_state(members_);
}

std::optional<JobChanges> Job::take_changes() {
    if (cycle_.gathering() || (!cycle_.take_changed() && !members_.has_changes())) return std::nullopt;
    JobChanges changes{record()};
    members_.take_changes(changes);
    return changes;
}

}  // namespace dlaunch
