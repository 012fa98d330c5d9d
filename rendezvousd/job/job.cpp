#include "rendezvousd/job/job.hpp"

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"
#include "rendezvousd/job/node_checks.hpp"

namespace dlaunch {
namespace {

/// The pause before another attempt when some node could not reach the first.
constexpr Duration probing_pause = 1s;

}  // namespace

Job::Job(const SavedJob& saved, TimePoint now)
    : standing_{true},
      phase_{saved.header.verdict ? Phase::finished : Phase::running},
      members_{saved},
      forming_{saved.header.attempt ? "" : saved.header.change},
      setup_{saved.header.last_attempt},
      restart_policy_{saved.header.restarts},
      round_{saved.header.round},
      verdict_{saved.header.verdict} {
    if (verdict_) return;
    for (const MemberId id : members_.everybody()) {
        if (members_.presence(id) == Presence::gone) continue;
        outbox_.add(id);
        liveness_.track(id, members_.at(id).heartbeat_timeout, now);
    }
    if (!saved.header.attempt) {
        regroup({}, now);  // A half-made setup is dropped, and its attempt's number with it.
        return;
    }
    attempt_.start(round_, members_, outbox_, now);
    attempt_.restore(*saved.header.attempt, saved.header.change, members_, outbox_, now);
    order_spares();
    forming_.review_size(members_, now);
}

// Members come and go.

void Job::join(LinkId link, const Join& join, const Route& route, TimePoint now) {
    Member member = member_of(join, route);
    member.host = printable(member.host);
    if (const std::string flaw = find_flaw(join); !flaw.empty()) {
        outbox_.send(link, Verdict{exit_code::bad_input, fmt::format("{} cannot join: {}", member.name(), flaw)});
        return;
    }
    if (verdict_) {
        if (!knows(join.agent)) --latecomers_;
        outbox_.send(link, *verdict_);
        return;
    }
    if (recognize(link, join, now)) return;

    const JobSettings requested = settings_of(join);
    const std::optional<Verdict> objection = members_.roster().objection_to(member, requested, join.fault);
    if (!objection) {
        admit(link, std::move(member), requested, now);
        return;
    }
    outbox_.send(link, *objection);
    // Once a round has formed, a stray agent is no reason to end it.
    if (!gathering()) return;
    finish(*objection);
    latecomers_ = requested.members + requested.recovery.spares - members_.roster().size() - 1;
}

bool Job::recognize(LinkId link, const Join& join, TimePoint now) {
    if (const auto id = members_.roster().find(join.agent)) {
        const int known_life = members_.at(*id).life;
        if (join.life < known_life) return true;
        if (join.life > known_life) outbox_.forget_order(*id);
        outbox_.connect(*id, link);
        liveness_.heard_from(*id, now);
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

void Job::admit(LinkId link, Member member, const JobSettings& requested, TimePoint now) {
    const MemberId id = members_.add(std::move(member), requested);
    outbox_.connect(id, link);
    liveness_.track(id, members_.at(id).heartbeat_timeout, now);
    if (!gathering()) {
        const bool is_spare = phase_ != Phase::forming && members_.usable() <= std::ssize(members_.round());
        outbox_.order(id, Standby{setup_.attempt(), true, is_spare});
    }
    forming_.member_joined(members_, requested.join_timeout, now);
    form_if_due(now);
}

void Job::revive(MemberId id, TimePoint now) {
    if (members_.is_spare(id) || (phase_ == Phase::running && !attempt_.has_ranks(id))) return;
    const Member& member = members_.at(id);
    if (!attempt_.blame().knows_cause())
        note_change(id, fmt::format("{} was out of touch with the daemon, and had to kill its ranks", member.host));
    if (phase_ != Phase::running) {
        regroup({}, now);
        return;
    }
    attempt_.ranks_killed(id, member.ranks);
    attempt_.terminate_for_change(members_, outbox_, now);
    end_attempt_if_over(now);
}

void Job::let_leave(MemberId id, const Verdict& verdict, TimePoint now) {
    if (members_.presence(id) == Presence::leaving) return;
    const bool in_round = !members_.is_spare(id);
    if (in_round) note_change(id, fmt::format("node {} left: {}", members_.placement(id).node_rank, verdict.reason));
    if (attempt_.has_ranks(id)) {
        members_.begin_leaving(id, verdict);
        if (attempt_.state() == Attempt::State::running) attempt_.terminate_for_change(members_, outbox_, now);
        return;
    }
    remove(id, verdict, verdict);
    if (phase_ == Phase::running) return;
    if (members_.roster().empty()) {
        finish(verdict);
    } else if (in_round) {
        regroup({}, now);
    }
}

void Job::link_closed(LinkId link, bool deliberately, TimePoint now) {
    const std::optional<MemberId> id = outbox_.disconnect(link);
    // Until the first round forms, calling again counts as a fresh join.
    const bool may_call_again = (standing_ || members_.resilient()) && !gathering();
    if (id && !verdict_ && (deliberately || !may_call_again))
        lose(*id, "its agent exited, or its connection broke", deliberately, now);
}

void Job::lose(MemberId id, std::string_view how, bool confirmed, TimePoint now) {
    const std::string name = members_.at(id).name();
    if (members_.is_spare(id)) {
        const Verdict loss = loss_verdict(name, how);
        remove(id, loss, members_.resilient() ? JobMessage{Dismissed{loss.reason}} : loss);
        if (!gathering()) outbox_.announce(members_, "a spare is gone: " + loss.reason);
        return;
    }

    const Verdict loss = loss_verdict(fmt::format("node {}, {}", members_.placement(id).node_rank, name), how);
    const bool had_ranks = attempt_.has_ranks(id);
    const bool may_run_on = had_ranks && !confirmed && !attempt_.is_fenced(id);
    const bool is_needed = members_.presence(id) != Presence::leaving && !members_.can_do_without_one();
    if (may_run_on || is_needed) attempt_.fail_for_good(loss, now);
    if (attempt_.is_last()) {
        remove(id, attempt_.blame().verdict(), attempt_.blame().verdict());
    } else {
        remove(id, loss, Dismissed{loss.reason});
    }
    note_change(id, loss.reason);
    attempt_.member_lost(id, loss, now);
    if (attempt_.is_last() || had_ranks) {
        break_off(now);
    } else if (phase_ != Phase::running) {
        regroup({}, now);
    }
}

void Job::remove(MemberId id, const Verdict& why, JobMessage last_message) {
    outbox_.remove(id, std::move(last_message));
    liveness_.forget(id);
    members_.remove(id, why);
}

void Job::note_change(MemberId id, std::string why) {
    if (phase_ != Phase::running) {
        forming_.note_change(std::move(why));
        return;
    }
    // A node whose ranks had finished matters to the others only if it holds their store.
    const bool matters = attempt_.has_ranks(id) || members_.is_first(id);
    attempt_.note_change(std::move(why), matters ? ChangeEffect::may_have_failed : ChangeEffect::none);
}

// Messages and time.

void Job::receive(LinkId link, const JobMessage& message, TimePoint now) {
    const std::optional<MemberId> sender = outbox_.member_at(link);
    if (!sender || verdict_) return;
    const MemberId id = *sender;
    std::visit(
        [&]<class Message>(const Message& content) {
            if constexpr (requires { this->on(id, content, now); }) {
                this->on(id, content, now);
            } else if constexpr (std::is_same_v<Message, Query>) {
                this->answer(link, content, now);
            } else {
                this->continue_setup(id, message, now);  // It ignores what only the daemon may say.
            }
        },
        message);
}

void Job::on(MemberId id, const Heartbeat& heartbeat, TimePoint now) {
    liveness_.heard_from(id, now);
    if (heartbeat.fenced) attempt_.note_fenced(id);
    outbox_.tell(id, HeartbeatAck{heartbeat.sent_at, members_.resilient()});
}

void Job::on(MemberId id, const StopRequest& request, TimePoint now) {
    if (request.signal < 1 || request.signal >= NSIG) return;
    const bool is_dispensable = settings().recovery.elastic() || (!gathering() && members_.is_spare(id));
    if (request.may_leave && is_dispensable && !attempt_.blame().was_told_to_stop()) {
        members_.set_stop_request(id, request);
        let_leave(id, stop_verdict(request), now);
    } else {
        stop(request, now);
    }
}

void Job::stop(const StopRequest& request, TimePoint now) {
    if (verdict_) return;
    if (phase_ != Phase::running) {
        finish(stop_verdict(request));
        return;
    }
    changed_ = true;
    attempt_.note_stop_request(stop_verdict(request));
    attempt_.stop(signal_for_ranks(request), request.from_scheduler, members_, outbox_, now);
}

void Job::on(MemberId id, const Fault& fault, TimePoint now) {
    const Verdict verdict = sanitized_failure(fault.verdict);
    // What goes wrong in the very first round, such as a port in use, is the user's to mend.
    const bool in_service = setup_.attempt() > 0 || phase_ == Phase::running;
    if (members_.is_spare(id) || (in_service && members_.can_do_without_one())) {
        let_leave(id, verdict, now);
        return;
    }
    attempt_.fail_for_good(verdict, now);
    break_off(now);
}

void Job::continue_setup(MemberId id, const JobMessage& answer, TimePoint now) {
    if (phase_ != Phase::setting_up) return;
    switch (setup_.receive(id, answer, members_, outbox_, now)) {
        case AttemptSetup::Outcome::pending:
            break;
        case AttemptSetup::Outcome::ready:
            phase_ = Phase::running;
            changed_ = true;
            round_ = setup_.round(members_, restart_policy_.restarts(), fenced());
            inquiries_.attempt_began();
            attempt_.start(round_, members_, outbox_, now);
            break;
        case AttemptSetup::Outcome::try_again:
            outbox_.announce(members_, "not every node can reach the first one; trying again");
            regroup(probing_pause, now);
            break;
        case AttemptSetup::Outcome::failed:
            finish(setup_.failure());
            break;
    }
}

void Job::on(MemberId id, const RankFailed& failure, TimePoint now) {
    if (attempt_.rank_failed(id, failure, members_, now)) break_off(now);
}

void Job::on(MemberId /*id*/, const RankFinished& finished, TimePoint /*now*/) { attempt_.rank_finished(finished); }

void Job::on(MemberId id, const Ended& ended, TimePoint now) {
    if (!attempt_.ranks_ended(id, ended, members_, outbox_, now)) return;
    inquiries_.ranks_ended(id);
    if (inquiries_.look_for_trouble(members_, attempt_, outbox_, now)) conclude_inquiries(now);
    end_attempt_if_over(now);
}

void Job::on(MemberId id, const Symptoms& symptoms, TimePoint now) {
    if (!inquiries_.note_symptoms(id, symptoms, members_, attempt_)) return;
    if (inquiries_.look_for_trouble(members_, attempt_, outbox_, now)) conclude_inquiries(now);
}

void Job::on(MemberId id, const RankStatus& status, TimePoint now) {
    if (inquiries_.note_answer(id, status, members_)) conclude_inquiries(now);
}

void Job::answer(LinkId asker, const Query& query, TimePoint now) {
    if (inquiries_.ask(asker, query, members_, attempt_, outbox_, now)) conclude_inquiries(now);
}

void Job::conclude_inquiries(TimePoint now) {
    while (const std::optional<Inquiry> inquiry = inquiries_.take_concluded(now)) {
        if (!inquiry->trouble) {
            RankStatus status{.id = inquiry->query, .state = describe_state()};
            if (phase_ != Phase::finished) status.spares = members_.hosts_of(members_.spares());
            if (phase_ == Phase::setting_up || phase_ == Phase::running) inquiry->add_ranks_to(status, members_);
            for (RankStatus& part : split_status(status)) outbox_.send(inquiry->asker, std::move(part));
        } else if (const auto hang = inquiries_.explain(*inquiry, members_, attempt_, outbox_, now)) {
            // A restart leaves no report, and this is the only time that the stacks can be seen.
            if (restart_policy_.has_restarts_left(settings()))
                outbox_.announce(members_, fmt::format("{}\n{}", hang->reason, hang->details.stacks));
            attempt_.fail(*hang, now);
            attempt_.terminate(members_, outbox_, now);
        }
    }
}

void Job::advance_to(TimePoint now) {
    if (verdict_) return;
    if (now >= abandon_at()) {
        abandon(fmt::format("no heartbeat for {}", describe(time_until(now, liveness_.last_heard()))));
        return;
    }
    for (const MemberId id : liveness_.advance_to(now, standing_ && !gathering())) {
        if (verdict_ || !members_.roster().contains(id)) continue;
        lose(id, fmt::format("no heartbeat for {}", describe(members_.at(id).heartbeat_timeout)), false, now);
    }
    conclude_inquiries(now);
    form_if_due(now);
    if (phase_ == Phase::forming) forming_.call_roll(members_, outbox_, now);
    attempt_.advance_to(members_, outbox_, now);
    if (attempt_.state() == Attempt::State::running && forming_.take_last_call(now)) grow(now);
}

TimePoint Job::next_deadline() const {
    if (verdict_) return never;
    const bool may_form = phase_ == Phase::forming || attempt_.state() == Attempt::State::running;
    return std::min({may_form ? forming_.next_deadline() : never, attempt_.next_deadline(), inquiries_.next_deadline(),
                     liveness_.next_deadline(), abandon_at()});
}

// From one phase to the next.

void Job::form_if_due(TimePoint now) {
    if (phase_ != Phase::forming) return;
    const RoundForming::Decision decision = forming_.decide(members_, now);
    if (decision == RoundForming::Decision::give_up) finish(forming_.timeout_verdict(members_));
    if (decision != RoundForming::Decision::form) return;

    const std::size_t nodes_before = members_.round().size();
    members_.form_round();
    if (nodes_before == 0 && !passes_checks()) return;
    phase_ = Phase::setting_up;
    changed_ = true;
    forming_.formed(nodes_before, members_, outbox_);
    setup_.begin(members_, outbox_);
    order_spares();
}

bool Job::passes_checks() {
    std::vector<const Member*> members;
    for (const MemberId id : members_.roster().in_order()) members.push_back(&members_.at(id));
    const std::vector<JobFinding> findings = check_nodes(members);
    if (const std::string errors = describe_fatal(findings, members); !errors.empty()) {
        finish({exit_code::cannot_run, errors + "\nno rank was started; --no-checks goes on regardless"});
        return false;
    }
    // Once for the job, and not once for each node.
    if (!findings.empty()) outbox_.tell(members_.round().front(), Note{describe(findings, "warning: ")});
    return true;
}

void Job::order_spares() {
    for (const MemberId id : members_.spares()) outbox_.order(id, Standby{setup_.attempt(), true, true});
}

void Job::grow(TimePoint now) {
    // A job that is finishing, or failing, is left to it.
    if (attempt_.members_with_ranks() < members_.round().size() || attempt_.blame().anything_amiss()) return;
    std::vector<MemberId> newcomers = members_.next_round();
    if (newcomers.size() <= members_.round().size()) return;
    std::erase_if(newcomers, [&](MemberId id) { return !members_.is_spare(id); });
    attempt_.note_change(fmt::format("{} joined", list_some(members_.hosts_of(newcomers))), ChangeEffect::stopped);
    attempt_.terminate(members_, outbox_, now);
}

void Job::break_off(TimePoint now) {
    if (phase_ != Phase::running) {
        finish(attempt_.blame().verdict());
        return;
    }
    attempt_.terminate(members_, outbox_, now);
    end_attempt_if_over(now);
}

void Job::end_attempt_if_over(TimePoint now) {
    if (attempt_.members_with_ranks() > 0) return;
    conclude_inquiries(never);
    if (!restart_policy_.allows_another(attempt_, settings())) {
        finish(attempt_.blame().verdict());
        return;
    }
    for (const MemberId id : members_.round()) {
        if (members_.presence(id) != Presence::leaving) continue;
        const Verdict reason = members_.reason_to_leave(id);
        if (members_.roster().size() == 1) {
            finish(reason);
            return;
        }
        remove(id, reason, reason);
    }
    const auto [pause, note] = restart_policy_.restart(attempt_, settings(), round_.placement.world_size, now);
    if (!note.empty()) outbox_.announce(members_, note);
    regroup(pause, now);
}

void Job::regroup(Duration pause, TimePoint now) {
    phase_ = Phase::forming;
    changed_ = true;
    forming_.note_change(std::exchange(attempt_, {}).change());
    forming_.regroup(pause, setup_.attempt(), members_, outbox_, now);
    form_if_due(now);
}

void Job::abandon(std::string_view why) {
    const Blame& blame = attempt_.blame();
    finish(blame.was_told_to_stop() ? blame.verdict() : loss_verdict("every node", why));
}

void Job::finish(Verdict verdict) {
    phase_ = Phase::finished;
    changed_ = true;
    attempt_ = {};
    verdict.of_job = true;
    verdict_ = verdict;
    outbox_.tell_all(members_, std::move(verdict));
}

// What can be asked of it.

/// Whether ranks must die with their agent's lease. They need not where no round can follow and the daemon does not
/// die with the job.
bool Job::fenced() const { return !standing_ || members_.resilient() || restart_policy_.has_restarts_left(settings()); }

/// When to give up on a job of which nobody has been heard. Ranks that have no fence may run on for long.
TimePoint Job::abandon_at() const {
    if (!liveness_.cut_off()) return never;
    if (attempt_.blame().was_told_to_stop()) return liveness_.last_heard();
    return liveness_.last_heard() + settings().heartbeat_timeout +
           (fenced() || phase_ != Phase::running ? settings().join_timeout : Duration{24h});
}

bool Job::deserted(TimePoint now) const {
    return members_.roster().empty() ||
           (liveness_.cut_off() && now - liveness_.last_heard() >= settings().heartbeat_timeout);
}

std::optional<JobChanges> Job::take_changes() {
    if (gathering()) return std::nullopt;
    changed_ |= attempt_.take_changed();
    if (!std::exchange(changed_, false) && !members_.has_changes()) return std::nullopt;
    JobChanges changes{record()};
    members_.take_changes(changes);
    return changes;
}

JobRecord Job::record() const {
    const bool ranks_run = phase_ == Phase::running;
    JobRecord record{.last_attempt = setup_.attempt(),
                     .restarts = restart_policy_.restarts(),
                     .round = round_,
                     .attempt = ranks_run ? std::optional{attempt_.record()} : std::nullopt,
                     .change = ranks_run ? attempt_.change() : forming_.change(),
                     .verdict = verdict_};
    members_.describe_in(record);
    return record;
}

Progress Job::progress() const {
    return {round_.attempt, restart_policy_.restarts(), round_.placement.world_size, round_.placement.nodes};
}

std::string Job::describe_state() const {
    if (verdict_) return fmt::format("exited {}", verdict_->exit_code);
    if (liveness_.cut_off()) return "out of touch";
    if (phase_ == Phase::forming) return forming_.describe_wait(members_);
    if (phase_ == Phase::setting_up) return "starting";
    return attempt_.state() == Attempt::State::running ? "running" : "stopping";
}

}  // namespace dlaunch
