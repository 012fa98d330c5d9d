// Who belongs to a job: how agents join, come back, leave and are lost.

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "rendezvousd/job/job.hpp"
#include "rendezvousd/job/node_checks.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_roll_call = 2s;

/// Every agent hears each count, so a large job counts seldom.
Duration count_interval(int agents) { return 250ms * (1 + agents / 256); }

}  // namespace

void Job::join(LinkId link, Member member, TimePoint now) {
    const auto turn_away = [&](const Verdict& verdict) { outbox_.push_back({link, verdict}); };
    Join& join = member.join;
    join.host = printable(join.host);
    if (const std::string flaw = find_flaw(join); !flaw.empty()) {
        turn_away({exit_code::bad_input, fmt::format("{} cannot join: {}", member.name(), flaw)});
        return;
    }
    if (recognize(link, join, now)) return;
    if (verdict_) {
        if (!knows(join.agent)) --latecomers_;
        turn_away(*verdict_);
        return;
    }

    const std::optional<Verdict> problem = objection_to(member);
    if (!problem) {
        admit(link, std::move(member), now);
        return;
    }
    turn_away(*problem);
    // Once a round has formed, a stray agent is no reason to end it.
    if (phase_ != Phase::gathering) return;
    finish(*problem);
    latecomers_ = join.members + join.recovery.spares - roster_.size() - 1;
}

bool Job::recognize(LinkId link, const Join& join, TimePoint now) {
    if (verdict_) return false;
    if (const auto id = roster_.find(join.agent)) {
        const int life = roster_.at(*id).join.life;
        if (join.life > life) seats_.at(*id).last_order.reset();
        if (join.life >= life) resume(link, *id, now);
        if (join.life > life) revive(*id, join.life, now);
        return true;
    }
    const auto found = former_.find(join.agent);
    if (found == former_.end()) return false;
    const Former& former = found->second;
    if (join.life > former.life && resilient_) return false;
    outbox_.push_back({link, resilient_ ? JobMessage{Dismissed{former.why.reason}} : former.why});
    return true;
}

std::optional<Verdict> Job::objection_to(const Member& newcomer) const {
    if (std::string conflict = roster_.find_conflict(newcomer); !conflict.empty())
        return Verdict{exit_code::bad_input, std::move(conflict)};
    if (newcomer.join.fault) return sanitized_failure(*newcomer.join.fault);
    if (phase_ == Phase::gathering) return std::nullopt;

    std::vector<const Member*> members = roster_.all();
    // It would wait as a spare and exit 0, never having run.
    const auto file = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
    const auto runs_the_same = [&](const Member* other) {
        return file(other->join.program) == file(newcomer.join.program);
    };
    if (!members.empty() && std::ranges::none_of(members, runs_the_same)) {
        return Verdict{exit_code::bad_input,
                       fmt::format("{} is to run {}, but the job of this id runs {}; give each job its own --rdzv-id",
                                   newcomer.name(), quote(newcomer.join.program), quote(terms().program))};
    }
    members.push_back(&newcomer);
    const std::string errors = describe_fatal(check_nodes(members), members);
    if (errors.empty()) return std::nullopt;
    return Verdict{exit_code::cannot_run, errors + "\nthe job goes on without this node"};
}

void Job::admit(LinkId link, Member member, TimePoint now) {
    if (phase_ == Phase::gathering) {
        if (roster_.members().empty()) {
            phase_began_ = now;
            join_deadline_ = never;
            next_note_ = now + first_roll_call;
        }
        join_deadline_ = std::min(join_deadline_, now + member.join.join_timeout);
        if (now > phase_began_ + first_roll_call)
            next_count_ = std::min(next_count_, now + count_interval(roster_.size()));
    }
    const Duration heartbeat_timeout = member.join.heartbeat_timeout;
    Seat seat{member.join.host, member.join.ranks, link};
    const MemberId id = roster_.add(std::move(member));
    seats_[id] = std::move(seat);
    by_link_[link] = id;
    liveness_.track(id, heartbeat_timeout, now);
    resilient_ |= terms().recovery.expects_losses() || roster_.size() > terms().members;

    changed_ = true;
    if (phase_ != Phase::gathering)
        order(id,
              Standby{attempt_, true, !forming() && roster_.job_size().usable(roster_.size()) <= std::ssize(order_)});
    review_size(now);
}

void Job::resume(LinkId link, MemberId id, TimePoint now) {
    Seat& seat = seats_.at(id);
    if (seat.link) by_link_.erase(*seat.link);
    seat.link = link;
    by_link_[link] = id;
    liveness_.heard_from(id, now);
    if (seat.last_order) outbox_.push_back({link, *seat.last_order});
}

void Job::revive(MemberId id, int life, TimePoint now) {
    roster_.set_life(id, life);
    changed_ = true;
    const Seat& seat = seats_.at(id);
    if (!seat.placement || (ranks_run() && !awaited_.contains(id))) return;
    if (!blame_.knows_cause())
        note_change(id, fmt::format("{} was out of touch with the daemon, and had to kill its ranks", seat.host));
    if (!ranks_run()) {
        regroup({}, now);
        return;
    }
    stopped_for_change_ |= !blame_.knows_cause();
    blame_.ranks_stopped(seat.ranks);
    awaited_.erase(id);
    break_off(now);
}

void Job::on(MemberId id, const Fault& fault, TimePoint now) {
    const Verdict verdict = sanitized_failure(fault.verdict);
    // What goes wrong in the very first round, such as a port in use, is the user's to mend.
    const bool in_service = attempt_ > 0 || ranks_run();
    if (!seats_.at(id).placement || (in_service && can_do_without_one())) {
        let_leave(id, verdict, now);
        return;
    }
    blame_.other_cause(verdict, now);
    doomed_ = true;
    break_off(now);
}

void Job::note_change(MemberId id, std::string why) {
    // A node whose ranks had finished matters to the others only if it holds their store.
    change_may_harm_ |= awaited_.contains(id) || id == order_.front();
    if (change_.empty()) change_ = std::move(why);
}

void Job::let_leave(MemberId id, const Verdict& verdict, TimePoint now) {
    Seat& seat = seats_.at(id);
    if (seat.leaving) return;
    changed_ = true;
    const bool in_round = seat.placement.has_value();
    if (seat.placement) note_change(id, fmt::format("node {} left: {}", seat.placement->node_rank, verdict.reason));
    if (in_round && ranks_run() && awaited_.contains(id)) {
        seat.leaving = verdict;
        if (phase_ != Phase::running) return;
        stopped_for_change_ = !blame_.knows_cause();
        stop_ranks(SIGTERM, false, now);
        return;
    }
    remove(id, verdict, verdict);
    if (roster_.members().empty() && !ranks_run()) {
        finish(verdict);
    } else if (in_round && !ranks_run()) {
        regroup({}, now);
    }
}

void Job::link_closed(LinkId link, bool deliberately, TimePoint now) {
    const auto entry = by_link_.extract(link);
    if (!entry) return;
    seats_.at(entry.mapped()).link.reset();
    // Until the round forms, calling again counts as a fresh join.
    const bool may_call_again = (standing_ || resilient_) && phase_ != Phase::gathering;
    if (!verdict_ && (deliberately || !may_call_again))
        lose(entry.mapped(), "its agent exited, or its connection broke", deliberately, now);
}

bool Job::can_do_without_one() const {
    const auto leaving =
        std::ranges::count_if(seats_, [](const auto& entry) { return entry.second.leaving && !entry.second.lost; });
    return terms().recovery.elastic() || roster_.size() - leaving > terms().members;
}

void Job::lose(MemberId id, std::string_view how, bool confirmed, TimePoint now) {
    const Seat seat = seats_.at(id);
    const std::string name = roster_.at(id).name();
    const Verdict loss =
        loss_verdict(seat.placement ? fmt::format("node {}, {}", seat.placement->node_rank, name) : name, how);
    if (!seat.placement) {
        remove(id, loss, resilient_ ? JobMessage{Dismissed{loss.reason}} : loss);
        if (phase_ != Phase::gathering) announce("a spare is gone: " + loss.reason);
        return;
    }

    const bool had_ranks = ranks_run() && awaited_.contains(id);
    const bool may_run_on = had_ranks && !confirmed && !seat.fenced;
    if (may_run_on || !(seat.leaving || can_do_without_one())) {
        blame_.other_cause(loss, now);
        doomed_ = true;
    }
    remove(id, doomed_ ? blame_.verdict() : loss, doomed_ ? blame_.verdict() : JobMessage{Dismissed{loss.reason}});
    note_change(id, loss.reason);
    awaited_.erase(id);
    if (had_ranks) blame_.other_cause(loss, now);
    if (doomed_ || had_ranks) {
        break_off(now);
    } else if (!ranks_run()) {
        regroup({}, now);
    }
}

void Job::remove(MemberId id, const Verdict& why, const JobMessage& last_word) {
    Seat& seat = seats_.at(id);
    if (const auto link = std::exchange(seat.link, std::nullopt)) {
        by_link_.erase(*link);
        outbox_.push_back({*link, last_word});
    }
    const Join& join = roster_.at(id).join;
    changed_ = true;
    if (phase_ != Phase::gathering) former_[join.agent] = {join.life, {why.exit_code, why.reason}};
    seat.lost = true;
    if (!seat.placement) seats_.erase(id);
    liveness_.forget(id);
    roster_.remove(id);
}

}  // namespace dlaunch
