#include "rendezvousd/job/round_cycle.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/suspension_watch.hpp"
#include "common/text.hpp"
#include "rendezvousd/job/node_checks.hpp"

namespace dlaunch {
namespace {

/// The pause before another attempt when some node could not reach the first.
constexpr Duration probing_pause = 1s;
/// A node that goes after this long, as at a preemption or a reboot, has been of use and is welcome again.
constexpr Duration worthwhile_attempt = 10min;

}  // namespace

RoundCycle::RoundCycle(const JobRecord& saved, Duration wall_offset, Membership& members, Outbox& outbox, TimePoint now)
    : standing_{true},
      phase_{saved.verdict ? Phase::finished : Phase::running},
      forming_{saved.attempt ? "" : saved.change},
      setup_{saved.last_attempt},
      restart_policy_{saved.restarts},
      eviction_policy_{saved.node_failures},
      recorder_{saved.history, saved.verdict.has_value(), wall_offset, now},
      round_{saved.round},
      verdict_{saved.verdict} {
    if (verdict_) return;
    // A node that has gone may have been given up just before the daemon ended.
    if (std::ranges::any_of(members.round(), [&](MemberId id) { return members.presence(id) == Presence::gone; }))
        lease_ended(now);
    if (!saved.attempt) {
        regroup({}, members, outbox, now);  // A half-made setup is dropped, and its attempt's number with it.
        return;
    }
    attempt_.start(round_, members, outbox, now);
    attempt_.restore(*saved.attempt, recorder_.attempt_start(), saved.change, members, outbox, now);
    order_spares(members, outbox);
    forming_.review_size(members, now);
}

void RoundCycle::member_joined(MemberId id, Duration join_timeout, Membership& members, Outbox& outbox, TimePoint now) {
    if (!gathering()) {
        announce_eviction(eviction_policy_.judge_newcomer(id, members), members, outbox);
        if (phase_ == Phase::forming) announce_eviction(eviction_policy_.fill_shortage(members), members, outbox);
        const bool is_evicted = members.is_evicted(id);
        const bool is_spare = phase_ != Phase::forming && members.usable() <= std::ssize(members.round());
        outbox.order(id, Standby{setup_.attempt(), true, is_spare || is_evicted, is_evicted});
    }
    forming_.member_joined(members, join_timeout, now);
    form_if_due(members, outbox, now);
}

void RoundCycle::note_change(MemberId id, std::string why, const Membership& members) {
    if (phase_ != Phase::running) {
        forming_.note_change(std::move(why));
        return;
    }
    // A node whose ranks had finished matters to the others only if it holds their store.
    const bool matters = attempt_.has_ranks(id) || members.is_first(id);
    attempt_.note_change(std::move(why), matters ? ChangeEffect::may_have_failed : ChangeEffect::none);
}

void RoundCycle::note_departure(MemberId id, const std::string& why, const Membership& members, TimePoint now) {
    if (members.is_spare(id)) {
        // The ranks may have been stopped to let it in.
        if (attempt_.change_effect() == ChangeEffect::stopped && std::ranges::count(members.next_round(), id) > 0)
            eviction_policy_.count_departure(id, why, members);
        return;
    }
    // Only the first to go is the cause.
    const bool ends_attempt = attempt_.has_ranks(id) && attempt_.change().empty();
    if (phase_ == Phase::setting_up || (ends_attempt && now < attempt_.started_at() + worthwhile_attempt))
        eviction_policy_.count_departure(id, why, members);
    note_change(id, why, members);
}

void RoundCycle::announce_eviction(std::string text, const Membership& members, Outbox& outbox) {
    if (text.empty()) return;
    changed_ = true;
    outbox.announce(members, std::move(text));
}

void RoundCycle::receive(MemberId id, const JobMessage& message, Membership& members, Outbox& outbox, TimePoint now) {
    const auto look_for_trouble = [&] {
        if (inquiries_.look_for_trouble(members, attempt_, outbox, now)) conclude_inquiries(members, outbox, now);
    };
    if (const auto* failure = std::get_if<RankFailed>(&message)) {
        if (attempt_.rank_failed(id, *failure, members, now)) break_off(members, outbox, now);
    } else if (const auto* finished = std::get_if<RankFinished>(&message)) {
        attempt_.rank_finished(*finished);
    } else if (const auto* ended = std::get_if<Ended>(&message)) {
        if (!attempt_.ranks_ended(id, *ended, members, outbox, now)) return;
        inquiries_.ranks_ended(id);
        look_for_trouble();
        end_attempt_if_over(members, outbox, now);
    } else if (const auto* symptoms = std::get_if<Symptoms>(&message)) {
        if (!inquiries_.note_symptoms(id, *symptoms, members, attempt_, now)) return;
        attempt_.note_collectives(inquiries_.collectives(), now);
        look_for_trouble();
    } else if (const auto* status = std::get_if<RankStatus>(&message)) {
        if (inquiries_.note_answer(id, *status, members, now)) conclude_inquiries(members, outbox, now);
    } else if (const auto* piece = std::get_if<FenceEntry>(&message)) {
        attempt_.enter_fence(id, *piece, members, outbox, now);
    } else if (const auto* request = std::get_if<FenceRead>(&message)) {
        attempt_.read_fence(id, *request, outbox);
    } else {
        continue_setup(id, message, members, outbox, now);
    }
}

void RoundCycle::stop(const StopRequest& request, const Membership& members, Outbox& outbox, TimePoint now) {
    if (verdict_) return;
    if (phase_ != Phase::running) {
        finish(stop_verdict(request), members, outbox, now);
        return;
    }
    changed_ = true;
    attempt_.note_stop_request(stop_verdict(request));
    attempt_.stop(signal_for_ranks(request), request.from_scheduler, members, outbox, now);
}

InterventionReply RoundCycle::intervene(const Intervention& wish, Membership& members, Outbox& outbox, TimePoint now) {
    if (verdict_ || attempt_.is_last() || attempt_.blame().was_told_to_stop())
        return {.text = verdict_ ? "it has ended" : "it is ending"};
    if (gathering()) return {.text = "it has not begun; it is " + truncated(describe_state(members), 1000)};
    const std::string by = fmt::format("`dlaunchctl {}` on {}", wish.evict ? "evict" : "restart", printable(wish.from));
    if (!wish.evict) {
        if (attempt_.state() != Attempt::State::running)
            return {.text = fmt::format("it is {}; try again once it runs", describe_state(members))};
        renew_round("restarting by " + by, members, outbox, now);
        return {true, "restarting its ranks"};
    }

    InterventionReply reply = eviction_policy_.evict_by_hand(*wish.evict, "by " + by, members);
    if (!reply.accepted) return reply;
    if (phase_ != Phase::forming &&
        std::ranges::any_of(members.round(), [&](MemberId id) { return members.is_evicted(id); })) {
        renew_round(fmt::format("{}: by {}", reply.text, by), members, outbox, now);
    } else {
        announce_eviction(fmt::format("{}: by {}", reply.text, by), members, outbox);
    }
    return reply;
}

void RoundCycle::renew_round(std::string why, Membership& members, Outbox& outbox, TimePoint now) {
    changed_ = true;
    if (phase_ == Phase::running) {
        // An attempt that has failed already is still paid for.
        attempt_.note_change(std::move(why), ChangeEffect::none);
        attempt_.terminate_for_change(members, outbox, now);
    } else {
        forming_.note_change(std::move(why));
        regroup({}, members, outbox, now);
    }
}

void RoundCycle::answer(LinkId asker, const Query& query, const Membership& members, Outbox& outbox, TimePoint now) {
    if (query.history) {
        outbox.send(
            asker,
            RankStatus{.id = query.id, .state = truncated(describe_state(members), 1000), .history = history(now)});
    } else if (inquiries_.ask(asker, query, members, attempt_, outbox, now)) {
        conclude_inquiries(members, outbox, now);
    }
}

void RoundCycle::conclude_inquiries(const Membership& members, Outbox& outbox, TimePoint now) {
    while (const std::optional<Inquiry> inquiry = inquiries_.take_concluded(now)) {
        if (!inquiry->trouble) {
            RankStatus status{.id = inquiry->query, .state = describe_state(members)};
            if (phase_ != Phase::finished) status.spares = members.hosts_of(members.eligible_spares());
            for (const Eviction& each : eviction_policy_.failures().evictions()) status.evicted.push_back(each.host);
            if (phase_ == Phase::setting_up || phase_ == Phase::running) inquiry->add_ranks_to(status, members, now);
            if (phase_ == Phase::running) status.findings = inquiries_.collectives().findings();
            for (RankStatus& part : split_status(status)) outbox.send(inquiry->asker, std::move(part));
        } else if (inquiries_.explain(*inquiry, members, attempt_, outbox, now)) {
            // A restart leaves no report, and this is the only time that the stacks can be seen.
            if (const Verdict cause = attempt_.blame().verdict();
                restart_policy_.has_restarts_left(members.settings()) && !cause.details.stacks.empty())
                outbox.announce(members, fmt::format("{}\n{}", cause.reason, cause.details.stacks));
            attempt_.terminate(members, outbox, now);
        }
    }
}

void RoundCycle::advance_to(Membership& members, Outbox& outbox, TimePoint now) {
    if (attempt_.take_unexplained_timeout(now)) inquiries_.look_for_late_ranks(members, attempt_, outbox, now);
    inquiries_.follow_collectives(members, attempt_, outbox, now);
    conclude_inquiries(members, outbox, now);
    form_if_due(members, outbox, now);
    if (phase_ == Phase::forming) forming_.call_roll(members, outbox, now);
    attempt_.advance_to(members, outbox, now);
    if (attempt_.state() == Attempt::State::running && forming_.take_last_call(now)) grow(members, outbox, now);
}

void RoundCycle::postpone(Duration pause) {
    forming_.postpone(pause);
    postpone_by(pause, ranks_dead_at_);
}

TimePoint RoundCycle::next_deadline() const {
    const bool may_form = phase_ == Phase::forming || attempt_.state() == Attempt::State::running;
    return std::min(
        {may_form ? forming_.next_deadline() : never, attempt_.next_deadline(), inquiries_.next_deadline(attempt_)});
}

void RoundCycle::form_if_due(Membership& members, Outbox& outbox, TimePoint now) {
    if (phase_ != Phase::forming) return;
    // A spare may have gone since the attempt ended.
    announce_eviction(eviction_policy_.fill_shortage(members), members, outbox);
    const RoundForming::Decision decision = forming_.decide(members, now);
    if (decision == RoundForming::Decision::give_up) finish(forming_.timeout_verdict(members), members, outbox, now);
    if (decision != RoundForming::Decision::form) return;

    const std::size_t nodes_before = members.round().size();
    members.form_round();
    if (nodes_before == 0 && !passes_checks(members, outbox, now)) return;
    phase_ = Phase::setting_up;
    setup_began_ = now;
    changed_ = true;
    forming_.formed(nodes_before, members, outbox);
    setup_.begin(members, outbox);
    order_spares(members, outbox);
}

bool RoundCycle::passes_checks(const Membership& members, Outbox& outbox, TimePoint now) {
    std::vector<const Member*> nodes;
    for (const MemberId id : members.roster().in_order()) nodes.push_back(&members.at(id));
    const std::vector<JobFinding> findings = check_nodes(nodes);
    if (const std::string errors = describe_fatal(findings, nodes); !errors.empty()) {
        finish({exit_code::cannot_run, errors + "\nno rank was started; --no-checks goes on regardless"}, members,
               outbox, now);
        return false;
    }
    // Once for the job, and not once for each node.
    if (!findings.empty()) outbox.tell(members.round().front(), Note{describe(findings, "warning: ")});
    return true;
}

void RoundCycle::order_spares(const Membership& members, Outbox& outbox) const {
    for (const MemberId id : members.spares())
        outbox.order(id, Standby{setup_.attempt(), true, true, members.is_evicted(id)});
}

void RoundCycle::continue_setup(MemberId id, const JobMessage& answer, Membership& members, Outbox& outbox,
                                TimePoint now) {
    if (phase_ != Phase::setting_up) return;
    switch (setup_.receive(id, answer, members, outbox, now)) {
        case AttemptSetup::Outcome::pending:
            break;
        case AttemptSetup::Outcome::ready:
            phase_ = Phase::running;
            last_round_formed_ = setup_began_;
            last_failure_.reset();
            changed_ = true;
            round_ = setup_.round(members, restart_policy_.restarts(), fenced(members));
            inquiries_.attempt_began();
            recorder_.attempt_began(round_, now);
            attempt_.start(round_, members, outbox, now);
            break;
        case AttemptSetup::Outcome::try_again:
            outbox.announce(members, "not every node can reach the first one; trying again");
            regroup(probing_pause, members, outbox, now);
            break;
        case AttemptSetup::Outcome::failed:
            finish(setup_.failure(), members, outbox, now);
            break;
    }
}

void RoundCycle::grow(const Membership& members, Outbox& outbox, TimePoint now) {
    // A job that is finishing, or failing, is left to it.
    if (attempt_.members_with_ranks() < members.round().size() || attempt_.blame().anything_amiss()) return;
    std::vector<MemberId> newcomers = members.next_round();
    if (newcomers.size() <= members.round().size()) return;
    std::erase_if(newcomers, [&](MemberId id) { return !members.is_spare(id); });
    attempt_.note_change(fmt::format("{} joined", list_some(members.hosts_of(newcomers))), ChangeEffect::stopped);
    attempt_.terminate(members, outbox, now);
}

void RoundCycle::break_off(Membership& members, Outbox& outbox, TimePoint now) {
    if (phase_ != Phase::running) {
        finish(attempt_.blame().verdict(), members, outbox, now);
        return;
    }
    attempt_.terminate(members, outbox, now);
    end_attempt_if_over(members, outbox, now);
}

void RoundCycle::end_attempt_if_over(Membership& members, Outbox& outbox, TimePoint now) {
    if (attempt_.members_with_ranks() > 0) return;
    inquiries_.close_all(now);
    conclude_inquiries(members, outbox, now);
    inquiries_.attempt_ended(members, attempt_, outbox, now);
    // A node whose GPU has failed is as good as lost, which costs no restart.
    if (std::string eviction = eviction_policy_.judge_gpu(attempt_, members, now); !eviction.empty())
        attempt_.note_change(std::move(eviction), ChangeEffect::may_have_failed);
    if (!restart_policy_.allows_another(attempt_, members.settings())) {
        finish(attempt_.blame().verdict(), members, outbox, now);
        return;
    }
    recorder_.attempt_ended(attempt_.timeline(), attempt_.outcome(), now);
    for (const MemberId id : members.round()) {
        if (members.presence(id) != Presence::leaving) continue;
        const Verdict reason = members.reason_to_leave(id);
        if (members.roster().size() == 1) {
            finish(reason, members, outbox, now);
            return;
        }
        outbox.remove(id, reason);
        members.remove(id, reason);
    }
    const auto [pause, note] = restart_policy_.restart(attempt_, members.settings(), round_.placement.world_size, now);
    if (!note.empty()) {
        outbox.announce(members, note);
        last_failure_ = attempt_.blame().verdict();
    }
    forming_.note_change(eviction_policy_.judge_failure(attempt_, members, now));
    regroup(pause, members, outbox, now);
}

void RoundCycle::regroup(Duration pause, Membership& members, Outbox& outbox, TimePoint now) {
    phase_ = Phase::forming;
    changed_ = true;
    forming_.note_change(std::exchange(attempt_, {}).change());
    announce_eviction(eviction_policy_.fill_shortage(members), members, outbox);
    forming_.regroup(std::max(pause, time_until(ranks_dead_at_, now)), setup_.attempt(), members, outbox, now);
    form_if_due(members, outbox, now);
}

void RoundCycle::finish(Verdict verdict, const Membership& members, Outbox& outbox, TimePoint now) {
    recorder_.job_ended(attempt_.timeline(), verdict, now);
    phase_ = Phase::finished;
    changed_ = true;
    attempt_ = {};
    // A job that ends between attempts would otherwise not say why it was restarting.
    if (last_failure_) {
        verdict.reason += "\nbefore that, " + last_failure_->reason;
        verdict.details = std::move(last_failure_->details);
    }
    verdict.of_job = true;
    verdict.evicted = eviction_policy_.failures().evictions();
    verdict_ = verdict;
    if (const auto whole = history(now)) outbox.share_history(members, *whole);
    outbox.tell_all(members, std::move(verdict));
}

bool RoundCycle::fenced(const Membership& members) const {
    return !standing_ || members.resilient() || restart_policy_.has_restarts_left(members.settings());
}

bool RoundCycle::take_changed() {
    changed_ |= attempt_.take_changed();
    return std::exchange(changed_, false);
}

JobRecord RoundCycle::record(const Membership& members) const {
    const bool ranks_run = phase_ == Phase::running;
    JobRecord record{.last_attempt = setup_.attempt(),
                     .restarts = restart_policy_.restarts(),
                     .round = round_,
                     .attempt = ranks_run ? std::optional{attempt_.record()} : std::nullopt,
                     .change = ranks_run ? attempt_.change() : forming_.change(),
                     .verdict = verdict_,
                     .history = recorder_.record(),
                     .node_failures = eviction_policy_.failures().record()};
    members.describe_in(record);
    return record;
}

Progress RoundCycle::progress() const {
    return {round_.attempt, restart_policy_.restarts(), round_.placement.world_size, round_.placement.nodes};
}

std::string RoundCycle::describe_state(const Membership& members) const {
    if (verdict_) return fmt::format("exited {}", verdict_->exit_code);
    if (members.liveness().cut_off()) return "out of touch";
    if (phase_ == Phase::forming) return forming_.describe_wait(members);
    if (phase_ == Phase::setting_up) return "starting";
    return attempt_.state() == Attempt::State::running ? "running" : "stopping";
}

}  // namespace dlaunch
