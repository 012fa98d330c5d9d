#include "rendezvousd/job/attempt.hpp"

#include <algorithm>
#include <csignal>
#include <numeric>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"
#include "rendezvousd/fence/fence_words.hpp"

namespace dlaunch {
namespace {

/// How long to wait for the rank that its peers have lost. They can notice that it is dying, and exit, before it has,
/// and stopping it then would hide its exit code.
constexpr Duration culprit_grace = 3s;

/// "ranks 8-15 on node02".
std::string describe_ranks(MemberId id, const Membership& members) {
    std::vector<int> ranks(static_cast<std::size_t>(members.at(id).ranks));
    std::iota(ranks.begin(), ranks.end(), members.placement(id).first_rank);
    return fmt::format("{} on {}", name_ranks(ranks), members.at(id).host);
}

}  // namespace

void Attempt::start(Round round, const Membership& members, Outbox& outbox, TimePoint now) {
    state_ = State::running;
    number_ = round.attempt;
    started_at_ = now;
    timeline_ = AttemptTimeline{now};
    for (const MemberId id : members.round()) {
        if (members.presence(id) == Presence::gone) continue;
        with_ranks_.insert(id);
        // The only node of a job needs no daemon to succeed, until it has heard of a spare.
        if (!round.fenced || (members.settings().members == 1 && !round.resilient)) unfenced_.insert(id);
        round.placement = members.placement(id);
        outbox.order(id, round);
    }
}

void Attempt::restore(const AttemptRecord& record, TimePoint began, std::string change, const Membership& members,
                      Outbox& outbox, TimePoint now) {
    timeline_ = {record.timeline, began};
    change_ = std::move(change);
    change_effect_ = record.change_effect;
    is_last_ = record.is_last;
    if (record.cause && record.told_to_stop) blame_.told_to_stop(*record.cause);
    if (record.cause && !record.told_to_stop) blame_.other_cause(*record.cause, now - longest_duration);
    // Those that have gone will not say again that their ranks did not finish.
    if (change_effect_ == ChangeEffect::stopped) blame_.ranks_stopped(1);
    if (record.stop_signal) stop(*record.stop_signal, record.stop_from_scheduler, members, outbox, now);
}

AttemptRecord Attempt::record() const {
    return {.stop_signal = last_stop_ ? std::optional{last_stop_->signal} : std::nullopt,
            .stop_from_scheduler = last_stop_ && last_stop_->from_scheduler,
            .cause = blame_.knows_cause() ? std::optional{blame_.verdict()} : std::nullopt,
            .told_to_stop = blame_.was_told_to_stop(),
            .change_effect = change_effect_,
            .is_last = is_last_,
            .timeline = timeline_.record()};
}

bool Attempt::rank_failed(MemberId id, const RankFailed& failure, const Membership& members, TimePoint now) {
    if (failure.attempt != number_ || !has_ranks(id)) return false;
    const Member& member = members.at(id);
    std::set<int>& failed = failed_[id];
    // An agent on a new link repeats itself.
    if (std::ssize(failed) == member.ranks || !failed.insert(failure.rank).second) return false;
    const bool is_final =
        !failure.lost_peer && std::ranges::count(members.settings().recovery.no_restart_on, failure.exit_code) > 0;
    if (change_effect_ == ChangeEffect::stopped && !is_final) {
        blame_.ranks_stopped(1);
        return false;
    }
    timeline_.rank_failed(failure, now);
    blame_.rank_failed(member.host, members.placement(id).node_rank, failure, now);
    if (!blame_.knows_cause()) stop_at_ = std::min(stop_at_, now + culprit_grace);
    return blame_.knows_cause();
}

void Attempt::rank_finished(const RankFinished& finished) {
    if (state_ == State::running && finished.attempt == number_) blame_.rank_finished(finished.rank);
}

bool Attempt::ranks_ended(MemberId id, const Ended& ended, const Membership& members, Outbox& outbox, TimePoint now) {
    if (ended.attempt != number_ || with_ranks_.erase(id) == 0) return false;
    if (ended.stopped > 0 && state_ == State::running) {
        fail({exit_code::cannot_run,
              fmt::format("the agent on {} had to stop its ranks; see its output", members.at(id).host)},
             now);
        terminate(members, outbox, now);
    }
    blame_.ranks_stopped(ended.stopped);
    if (!ended.gpu_fault.empty()) gpu_faults_[id] = printable(ended.gpu_fault, 300);
    check_fence_can_complete(members, outbox, now);
    return true;
}

void Attempt::ranks_killed(MemberId id, int count) {
    blame_.ranks_stopped(count);
    with_ranks_.erase(id);
}

void Attempt::member_lost(MemberId id, const Verdict& loss, TimePoint now) {
    if (with_ranks_.erase(id) > 0) fail(loss, now);
}

void Attempt::note_fenced(MemberId id) { unfenced_.erase(id); }

void Attempt::enter_fence(MemberId id, const FenceEntry& piece, const Membership& members, Outbox& outbox,
                          TimePoint now) {
    if (state_ != State::running || piece.attempt != number_ || members.is_spare(id)) return;
    const Duration patience = members.settings().stall_warning;
    if (piece.is_announcement() && !fences_.is_awaited() && patience > 0s) name_late_members_at_ = now + patience;
    const auto give_up = [&](const Verdict& why) {
        fail_for_good(why, now);
        terminate(members, outbox, now);
    };
    switch (fences_.enter(members.placement(id).first_rank, members.round().size(), piece)) {
        case FenceBoard::Outcome::pending:
            check_fence_can_complete(members, outbox, now);
            break;
        case FenceBoard::Outcome::completed:
            name_late_members_at_ = never;
            for (const MemberId member : members.round()) read_fence(member, {number_, piece.number}, outbox);
            break;
        case FenceBoard::Outcome::repeated:
            read_fence(id, {number_, piece.number}, outbox);
            break;
        case FenceBoard::Outcome::too_large:
            give_up(fence_too_large_verdict());
            break;
        case FenceBoard::Outcome::other_protocol:
            give_up(other_protocol_verdict(members.at(id).host, piece.protocol, fences_.protocol()));
            break;
    }
}

void Attempt::read_fence(MemberId id, const FenceRead& request, Outbox& outbox) const {
    if (const auto piece = request.attempt == number_ ? fences_.read(request) : std::nullopt) outbox.tell(id, *piece);
}

void Attempt::check_fence_can_complete(const Membership& members, Outbox& outbox, TimePoint now) {
    if (state_ != State::running || !fences_.is_awaited() || with_ranks_.size() == members.round().size() ||
        blame_.anything_amiss())
        return;
    for (const MemberId id : members.round()) {
        const Placement& placement = members.placement(id);
        if (has_ranks(id) || fences_.has_entered(placement.first_rank)) continue;
        const Culprit culprit{placement.first_rank, members.at(id).host, placement.node_rank};
        fail(left_before_fence_verdict(describe_ranks(id, members), culprit, fences_.protocol()), now);
        terminate(members, outbox, now);
        return;
    }
}

void Attempt::name_late_members(const Membership& members, Outbox& outbox) const {
    std::vector<std::string> late;
    for (const MemberId id : members.round()) {
        if (!fences_.has_announced(members.placement(id).first_rank)) late.push_back(describe_ranks(id, members));
    }
    if (!late.empty())
        outbox.announce(members,
                        late_for_fence_note(list_some(late), members.settings().stall_warning, fences_.protocol()));
}

void Attempt::fail_for_good(const Verdict& cause, TimePoint now) {
    fail(cause, now);
    is_last_ = true;
}

void Attempt::note_change(std::string why, ChangeEffect effect) {
    change_effect_ = std::max(change_effect_, effect);
    if (change_.empty()) change_ = std::move(why);
}

void Attempt::stop(int signal, bool from_scheduler, const Membership& members, Outbox& outbox, TimePoint now) {
    // Every agent may pass on the same signal, and ranks that are saving a checkpoint should get it once.
    if (signals_sent_.contains(SIGKILL) || !signals_sent_.insert(signal).second) return;
    if (state_ == State::running) report_slow_stop_at_ = now + slow_stop;
    state_ = State::stopping;
    changed_ = true;
    timeline_.stopped(now);
    Verdict likely = outcome();
    const bool after_failure = likely.details.culprit && !likely.details.culprit->held_others_up;
    const Stop& order = last_stop_.emplace(Stop{number_, signal, from_scheduler, std::move(likely), after_failure});
    for (const MemberId id : members.round()) {
        const std::optional<StopRequest>& own = members.stop_request(id);
        outbox.order(id,
                     own && signal == SIGTERM ? Stop{number_, own->signal, own->from_scheduler, order.likely} : order);
    }
}

void Attempt::terminate(const Membership& members, Outbox& outbox, TimePoint now) {
    if (state_ == State::running) stop(SIGTERM, false, members, outbox, now);
}

void Attempt::terminate_for_change(const Membership& members, Outbox& outbox, TimePoint now) {
    if (!blame_.knows_cause()) change_effect_ = ChangeEffect::stopped;
    terminate(members, outbox, now);
}

bool Attempt::take_unexplained_timeout(TimePoint now) {
    if (state_ != State::running || now < stop_at_ || !blame_.needs_comparison()) return false;
    stop_at_ = never;
    return true;
}

void Attempt::note_collectives(const CollectiveWatch& watch, TimePoint now) {
    const std::optional<TimePoint> began = watch.began();
    if (!began) return;
    // The start of the first attempt is not lost time, so a healthy job saves nothing here.
    changed_ |= timeline_.groups_seen(*began) && number_ > 0;
    if (!watch.stalls().empty()) changed_ |= timeline_.note_stall(watch.stalls().back(), now);
    changed_ |= timeline_.note_pace(watch.slow_ranks(), now);
}

Verdict Attempt::outcome() const {
    const Verdict verdict = blame_.verdict();
    return verdict.exit_code == 0 && state_ == State::stopping ? Verdict{exit_code::cannot_run, change_} : verdict;
}

void Attempt::advance_to(const Membership& members, Outbox& outbox, TimePoint now) {
    if (now < next_deadline()) return;
    if (state_ == State::running && now < stop_at_) {
        name_late_members_at_ = never;
        if (fences_.is_awaited()) name_late_members(members, outbox);
    } else if (state_ == State::running) {
        terminate(members, outbox, now);
    } else {
        outbox.announce(members, describe_slow_stop(members));
        report_slow_stop_at_ = never;
    }
}

std::string Attempt::describe_slow_stop(const Membership& members) const {
    std::vector<std::string> hosts;
    for (const MemberId id : members.round()) {
        const std::string& host = members.at(id).host;
        if (has_ranks(id) && (hosts.empty() || hosts.back() != host)) hosts.push_back(host);
    }
    const Verdict cause = blame_.verdict();
    std::string why = change_effect_ == ChangeEffect::stopped ? change_ : cause.reason;
    if (!cause.details.stacks.empty()) why += "\n" + cause.details.stacks;
    return slow_stop_note(why, list_some(hosts)) + (blame_.was_told_to_stop() ? ", or at a second Ctrl-C" : "");
}

}  // namespace dlaunch
