#include "rendezvousd/job/liveness.hpp"

#include <utility>

namespace dlaunch {

void Liveness::track(int member, Duration timeout, TimePoint now) {
    if (timeout == Duration::zero()) return;
    leases_.try_emplace(member, Lease{timeout, now});
    heard_from(member, now);
}

void Liveness::forget(int member) {
    if (const auto entry = leases_.extract(member)) by_end_.erase({entry.mapped().end, member});
}

void Liveness::heard_from(int member, TimePoint now) {
    const auto found = leases_.find(member);
    if (found == leases_.end()) return;
    // Agents send four heartbeats a lease, so half a lease without any is an outage of the daemon's own.
    const bool after_outage = std::exchange(cut_off_, false) || now - last_heard_ > found->second.timeout / 2;
    last_heard_ = now;
    if (after_outage) {
        for (auto& [other, lease] : leases_) renew(other, lease, now);
    } else {
        renew(member, found->second, now);
    }
}

void Liveness::renew(int member, Lease& lease, TimePoint now) {
    by_end_.erase({lease.end, member});
    lease.end = now + lease.timeout;
    by_end_.emplace(lease.end, member);
}

void Liveness::postpone(Duration pause) {
    by_end_.clear();
    for (auto& [member, lease] : leases_) by_end_.emplace(lease.end += pause, member);
}

std::vector<int> Liveness::advance_to(TimePoint now, bool patient) {
    std::vector<int> silent;
    if (cut_off_ && patient) return silent;
    cut_off_ = false;
    while (next_deadline() <= now) {
        const int member = by_end_.begin()->second;
        if (patient && now - last_heard_ > leases_.at(member).timeout / 2) {
            cut_off_ = true;
            break;
        }
        silent.push_back(member);
        forget(member);
    }
    return silent;
}

TimePoint Liveness::next_deadline() const { return cut_off_ || by_end_.empty() ? never : by_end_.begin()->first; }

}  // namespace dlaunch
