// The course of one attempt of a job, from an empty store to the last rank's end.

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "rendezvousd/job/job.hpp"
#include "rendezvousd/job/placement.hpp"

namespace dlaunch {
namespace {

/// A rank's peers can notice that it is dying, and exit, before it has. Stopping it now would hide its exit code.
constexpr Duration culprit_grace = 3s;
constexpr Duration slow_stop = 2s;
constexpr Duration probing_pause = 1s;

}  // namespace

/// Where no round can follow and the daemon does not die with the job, ranks may outlive a lease.
bool Job::fenced() const { return !standing_ || resilient_ || restarts_ < terms().max_restarts; }

void Job::begin_attempt() {
    std::vector<const Member*> members;
    members.reserve(order_.size());
    for (const MemberId id : order_) members.push_back(&roster_.at(id));
    const std::vector<Placement> placements = place_ranks(members);
    for (std::size_t index = 0; index < order_.size(); ++index) {
        Seat& seat = seats_.at(order_[index]);
        seat.placement = placements[index];
        seat.failed.clear();
    }
    phase_ = Phase::opening;
    ++attempt_;
    changed_ = true;
    stop_.reset();
    symptoms_ = {};
    signals_sent_.clear();
    change_.clear();
    stopped_for_change_ = change_may_harm_ = false;
    culprit_deadline_ = never;
    ranks_per_node_ = describe_node_sizes(placements);
    libraries_ = LibraryCheck{members};
    search_ = MasterSearch{members};
    order(order_.front(), OpenStore{attempt_, search_.loopback_only(), placements.front().world_size});
}

void Job::on(MemberId id, const StoreOpened& opened, TimePoint now) {
    if (phase_ != Phase::opening || opened.attempt != attempt_ || id != order_.front()) return;
    store_ = opened;
    if (search_.loopback_only()) {
        master_found(store_.loopback, now);
    } else {
        begin_probing();
    }
}

void Job::begin_probing() {
    phase_ = Phase::probing;
    awaited_ = {order_.begin(), order_.end()};
    order_all(Probe{attempt_, search_.stage(), search_.addresses_to_try(), store_.port, store_.token,
                    search_.stage() == 0 ? libraries_.addresses_to_try() : std::vector<std::string>{}});
}

void Job::on(MemberId id, const Probed& probed, TimePoint now) {
    if (phase_ != Phase::probing || probed.attempt != attempt_ || probed.stage != search_.stage()) return;
    if (awaited_.erase(id) == 0) return;
    search_.record(roster_.at(id), probed.errors);
    libraries_.record(probed.stranded_libraries);
    if (!awaited_.empty()) return;

    if (auto address = search_.reached_by_all()) {
        master_found(std::move(*address), now);
        return;
    }
    if (search_.next_stage()) {
        begin_probing();
        return;
    }
    // The first node may have been cut off just now, and then its lease is about to tell.
    probing_deadline_ = std::min(probing_deadline_, now + 2 * terms().heartbeat_timeout);
    if (resilient_ && attempt_ > 0 && now < probing_deadline_) {
        announce("not every node can reach the first one; trying again");
        regroup(probing_pause, now);
    } else {
        finish({exit_code::cannot_run, search_.explain_failure(store_.port)});
    }
}

void Job::master_found(std::string address, TimePoint now) {
    master_address_ = std::move(address);
    probing_deadline_ = never;
    if (terms().hosted_store) {
        start_ranks(now);
        return;
    }
    phase_ = Phase::freeing;
    order(order_.front(), FreePort{attempt_});
}

void Job::on(MemberId id, const PortFreed& freed, TimePoint now) {
    if (phase_ == Phase::freeing && freed.attempt == attempt_ && id == order_.front()) start_ranks(now);
}

void Job::start_ranks(TimePoint now) {
    phase_ = Phase::running;
    phase_began_ = now;
    changed_ = true;
    round_ = {.attempt = attempt_,
              .restarts = restarts_,
              .max_restarts = terms().max_restarts,
              .placement = seats_.at(order_.front()).placement.value_or(Placement{}),
              .master_address = master_address_,
              .master_port = store_.port,
              .hosted_store = terms().hosted_store,
              .fenced = fenced(),
              .stranded_libraries = libraries_.stranded(),
              .ranks_per_node = ranks_per_node_,
              .master_seen_at = search_.seen_at(),
              .resilient = resilient_};
    order_round();
}

void Job::order_round() {
    awaited_.clear();
    Round round = round_;
    for (const MemberId id : order_) {
        Seat& seat = seats_.at(id);
        if (seat.lost) continue;
        seat.fenced = round.fenced;
        round.placement = seat.placement.value_or(Placement{});
        awaited_.insert(id);
        order(id, round);
    }
}

void Job::on(MemberId id, const RankFailed& failure, TimePoint now) {
    if (!ranks_run() || failure.attempt != attempt_ || !awaited_.contains(id)) return;
    Seat& seat = seats_.at(id);
    // An agent on a new link repeats itself.
    if (std::ssize(seat.failed) == seat.ranks || !seat.failed.insert(failure.rank).second) return;
    const bool is_final =
        !failure.lost_peer && std::ranges::count(terms().recovery.no_restart_on, failure.exit_code) > 0;
    if (stopped_for_change_ && !is_final) {
        blame_.ranks_stopped(1);
        return;
    }
    blame_.rank_failed(seat.host, seat.placement.value_or(Placement{}).node_rank, failure, now);
    if (blame_.knows_cause()) {
        break_off(now);
    } else {
        culprit_deadline_ = std::min(culprit_deadline_, now + culprit_grace);
    }
}

void Job::on(MemberId /*id*/, const RankFinished& finished, TimePoint /*now*/) {
    if (phase_ == Phase::running && finished.attempt == attempt_) blame_.rank_finished(finished.rank);
}

void Job::on(MemberId id, const Ended& ended, TimePoint now) {
    if (!ranks_run() || ended.attempt != attempt_ || awaited_.erase(id) == 0) return;
    if (ended.stopped > 0 && phase_ == Phase::running) {
        blame_.other_cause({exit_code::cannot_run,
                            fmt::format("the agent on {} had to stop its ranks; see its output", seats_.at(id).host)},
                           now);
        stop_ranks(SIGTERM, false, now);
    }
    blame_.ranks_stopped(ended.stopped);
    symptoms_.ranks_ended(id);
    look_for_trouble(now);
    end_attempt_if_over(now);
}

void Job::break_off(TimePoint now) {
    if (!ranks_run()) {
        finish(blame_.verdict());
        return;
    }
    if (phase_ == Phase::running) stop_ranks(SIGTERM, false, now);
    end_attempt_if_over(now);
}

void Job::stop_ranks(int signal, bool from_scheduler, TimePoint now) {
    // Every agent may pass on the same signal, and ranks that are saving a checkpoint should get it once.
    if (signals_sent_.contains(SIGKILL) || !signals_sent_.insert(signal).second) return;
    if (phase_ == Phase::running) next_note_ = now + slow_stop;
    phase_ = Phase::stopping;
    Verdict likely = blame_.verdict();
    if (likely.exit_code == 0) likely = {exit_code::cannot_run, change_};
    const bool after_failure = likely.details.culprit.has_value();
    changed_ = true;
    const Stop& stop = stop_.emplace(Stop{attempt_, signal, from_scheduler, std::move(likely), after_failure});
    for (const MemberId id : order_) {
        const std::optional<StopRequest>& told = seats_.at(id).told;
        order(id, told && signal == SIGTERM ? Stop{attempt_, told->signal, told->from_scheduler, stop.likely} : stop);
    }
}

std::string Job::describe_awaited() const {
    std::vector<std::string> hosts;
    for (const MemberId id : order_) {
        const std::string& host = seats_.at(id).host;
        if (awaited_.contains(id) && (hosts.empty() || hosts.back() != host)) hosts.push_back(host);
    }
    return list_some(hosts);
}

}  // namespace dlaunch
