// The course of one attempt of a job, from an empty store to the last rank's end.

#include <csignal>

#include "common/failure.hpp"
#include "common/verdicts.hpp"
#include "rendezvousd/job.hpp"
#include "rendezvousd/placement.hpp"

namespace dlaunch {
namespace {

/// A rank's peers can notice that it is dying, and exit, before it has. Stopping it now would hide its exit code.
constexpr Duration culprit_grace = 3s;
constexpr Duration slow_stop = 2s;

}  // namespace

std::vector<const Member*> Job::members_in_order() const {
    std::vector<const Member*> members;
    members.reserve(order_.size());
    for (const MemberId id : order_) members.push_back(&roster_.at(id));
    return members;
}

/// Where no round can follow and the daemon does not die with the job, ranks may outlive a lease.
bool Job::fenced() const { return !standing_ || restarts_ < terms().max_restarts; }

void Job::begin_attempt() {
    const std::vector<const Member*> members = members_in_order();
    const std::vector<Placement> placements = place_ranks(members);
    for (std::size_t index = 0; index < order_.size(); ++index) {
        Seat& seat = seats_.at(order_[index]);
        seat.placement = placements[index];
        seat.last_order.reset();
    }
    phase_ = Phase::opening;
    ++attempt_;
    blame_ = {};
    signals_sent_.clear();
    culprit_deadline_ = never;
    ranks_per_node_ = describe_node_sizes(placements);
    libraries_ = LibraryCheck{members};
    search_ = MasterSearch{members};
    order(order_.front(), OpenStore{attempt_, search_.loopback_only(), placements.front().world_size});
}

void Job::on(MemberId id, const StoreOpened& opened, TimePoint /*now*/) {
    if (phase_ != Phase::opening || opened.attempt != attempt_ || id != order_.front()) return;
    store_ = opened;
    if (search_.loopback_only()) {
        master_found(store_.loopback);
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

void Job::on(MemberId id, const Probed& probed, TimePoint /*now*/) {
    if (phase_ != Phase::probing || probed.attempt != attempt_ || probed.stage != search_.stage()) return;
    if (awaited_.erase(id) == 0) return;
    search_.record(roster_.at(id), probed.errors);
    libraries_.record(probed.stranded_libraries);
    if (!awaited_.empty()) return;

    if (auto address = search_.reached_by_all()) {
        master_found(std::move(*address));
    } else if (search_.next_stage()) {
        begin_probing();
    } else {
        finish({exit_code::cannot_run, search_.explain_failure(store_.port)});
    }
}

void Job::master_found(std::string address) {
    master_address_ = std::move(address);
    if (terms().hosted_store) {
        start_ranks();
        return;
    }
    phase_ = Phase::freeing;
    order(order_.front(), FreePort{attempt_});
}

void Job::on(MemberId id, const PortFreed& freed, TimePoint /*now*/) {
    if (phase_ == Phase::freeing && freed.attempt == attempt_ && id == order_.front()) start_ranks();
}

void Job::start_ranks() {
    phase_ = Phase::running;
    awaited_ = {order_.begin(), order_.end()};
    for (const MemberId id : order_) {
        order(id, Round{.attempt = attempt_,
                        .restarts = restarts_,
                        .max_restarts = terms().max_restarts,
                        .placement = seats_.at(id).placement,
                        .master_address = master_address_,
                        .master_port = store_.port,
                        .hosted_store = terms().hosted_store,
                        .fenced = fenced(),
                        .stranded_libraries = libraries_.stranded(),
                        .ranks_per_node = ranks_per_node_,
                        .master_seen_at = search_.seen_at()});
    }
}

void Job::on(MemberId id, const RankFailed& failure, TimePoint now) {
    if (!ranks_run() || failure.attempt != attempt_) return;
    blame_.rank_failed(roster_.at(id), seats_.at(id).placement.node_rank, failure);
    if (blame_.knows_cause()) {
        break_off(now);
    } else {
        culprit_deadline_ = std::min(culprit_deadline_, now + culprit_grace);
    }
}

void Job::on(MemberId /*id*/, const Fault& fault, TimePoint now) {
    blame_.node_failed(sanitized_failure(fault.verdict));
    break_off(now);
}

void Job::on(MemberId /*id*/, const StopRequest& request, TimePoint now) {
    if (request.signal < 1 || request.signal >= NSIG) return;
    blame_.told_to_stop(request);
    if (ranks_run()) {
        stop_ranks(signal_for_ranks(request), request.from_scheduler, now);
    } else {
        finish(blame_.verdict());
    }
}

void Job::on(MemberId id, const Ended& ended, TimePoint /*now*/) {
    if (!ranks_run() || ended.attempt != attempt_) return;
    awaited_.erase(id);
    end_attempt_if_over();
}

void Job::break_off(TimePoint now) {
    if (!ranks_run()) {
        finish(blame_.verdict());
        return;
    }
    if (phase_ == Phase::running) stop_ranks(SIGTERM, false, now);
    end_attempt_if_over();
}

void Job::stop_ranks(int signal, bool from_scheduler, TimePoint now) {
    // Every agent may pass on the same signal, and ranks that are saving a checkpoint should get it once.
    if (signals_sent_.contains(SIGKILL) || !signals_sent_.insert(signal).second) return;
    if (phase_ == Phase::running) next_note_ = now + slow_stop;
    phase_ = Phase::stopping;
    order_all(Stop{attempt_, signal, from_scheduler, blame_.verdict()});
}

void Job::end_attempt_if_over() {
    if (!awaited_.empty()) return;
    if (!blame_.may_restart() || restarts_ == terms().max_restarts) {
        finish(blame_.verdict());
        return;
    }
    ++restarts_;
    tell_all(Note{cat(blame_.verdict().reason, "; restart ", restarts_, " of ", terms().max_restarts)});
    begin_attempt();
}

}  // namespace dlaunch
