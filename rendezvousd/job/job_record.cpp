// A job as it is saved, and how it goes on from there.

#include "rendezvousd/job/job.hpp"

namespace dlaunch {

JobRecord Job::record() const {
    JobRecord record{.terms = terms(),
                     .resilient = resilient_,
                     .attempt = attempt_,
                     .restarts = restarts_,
                     .round = round_,
                     .ranks_run = ranks_run(),
                     .stop = stop_,
                     .told_to_stop = blame_.was_told_to_stop(),
                     .change = change_,
                     .change_may_harm = change_may_harm_,
                     .stopped_for_change = stopped_for_change_,
                     .doomed = doomed_,
                     .verdict = verdict_};
    if (blame_.knows_cause()) record.cause = blame_.verdict();
    for (const auto& [agent, former] : former_) record.former.push_back({agent, former.life, former.why});
    if (verdict_) {
        // All that is left to do is to tell those who have not heard.
        for (const Member* member : roster_.all()) record.former.push_back({member->join.agent});
        return record;
    }

    const auto add = [&](MemberId id, const Seat& seat) {
        SeatRecord saved{.host = seat.host, .ranks = seat.ranks, .placement = seat.placement, .leaving = seat.leaving};
        if (!seat.lost) {
            const Member& member = roster_.at(id);
            saved.join = member.join;
            saved.peer_address = member.route.peer.address.text();
            saved.local_address = member.route.local.address.text();
        }
        record.seats.push_back(std::move(saved));
    };
    for (const MemberId id : order_) add(id, seats_.at(id));
    for (const auto& [id, seat] : seats_) {
        if (!seat.placement) add(id, seat);
    }
    return record;
}

Job::Job(const JobRecord& record, TimePoint now)
    : standing_{true},
      resilient_{record.resilient},
      phase_{Phase::finished},
      attempt_{record.attempt},
      restarts_{record.restarts},
      round_{record.round},
      change_{record.change},
      verdict_{record.verdict},
      phase_began_{now} {
    roster_.settle_terms({record.terms});
    for (const FormerRecord& former : record.former) former_[former.agent] = {former.life, former.why};
    if (verdict_) return;

    for (const SeatRecord& saved : record.seats) {
        const Route route{{Address::parse(saved.local_address).value_or(Address{})},
                          {Address::parse(saved.peer_address).value_or(Address{})}};
        const MemberId id = saved.join ? roster_.add({*saved.join, route}) : roster_.skip_id();
        seats_[id] = {.host = saved.host,
                      .ranks = saved.ranks,
                      .placement = saved.placement,
                      .lost = !saved.join,
                      .leaving = saved.leaving};
        if (saved.join) liveness_.track(id, saved.join->heartbeat_timeout, now);
        if (saved.placement) order_.push_back(id);
    }
    if (record.ranks_run) {
        restore_attempt(record, now);
    } else {
        regroup({}, now);  // Half-made preparations are dropped, and their attempt's number with them.
    }
}

void Job::restore_attempt(const JobRecord& record, TimePoint now) {
    phase_ = Phase::running;
    stopped_for_change_ = record.stopped_for_change;
    change_may_harm_ = record.change_may_harm;
    doomed_ = record.doomed;
    if (record.cause && record.told_to_stop) blame_.told_to_stop(*record.cause);
    if (record.cause && !record.told_to_stop) blame_.other_cause(*record.cause, now - longest_duration);
    // Those that have gone will not say again that their ranks did not finish.
    if (stopped_for_change_) blame_.ranks_stopped(1);

    order_round();
    for (const auto& [id, seat] : seats_) {
        if (!seat.placement) order(id, Standby{attempt_, true, true});
    }
    if (record.stop) stop_ranks(record.stop->signal, record.stop->from_scheduler, now);
    review_size(now);
}

}  // namespace dlaunch
