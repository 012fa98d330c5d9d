#include "rendezvousd/blame.hpp"

#include "common/verdicts.hpp"

namespace dlaunch {

void Blame::rank_failed(const Member& member, int node_rank, const RankFailed& failure) {
    std::optional<Verdict>& earliest = failure.lost_peer ? first_echo_ : cause_;
    if (!earliest) earliest = rank_failure_verdict(failure, member.join.host, node_rank);
}

void Blame::node_failed(const Verdict& verdict) {
    node_failed_ = true;
    if (!cause_) cause_ = verdict;
}

void Blame::told_to_stop(const StopRequest& request) {
    if (!stop_) stop_ = stop_verdict(request);
}

Verdict Blame::verdict() const {
    // A scheduler signals ranks and agents at once, so a stop wins even when it is reported second.
    if (stop_ && cause_) return {stop_->exit_code, cat(stop_->reason, "; also, ", cause_->reason)};
    return stop_.value_or(cause_.value_or(first_echo_.value_or(Verdict{})));
}

}  // namespace dlaunch
