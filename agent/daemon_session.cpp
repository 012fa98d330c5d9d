#include "agent/daemon_session.hpp"

#include <algorithm>

#include "common/protocol/greeting.hpp"
#include "common/text.hpp"

namespace dlaunch {

void DaemonSession::connected(const Welcome& welcome, bool ranks_run, TimePoint now) {
    status_ = Status::connected;
    welcome_ = welcome;
    if (!gives_leases()) return;
    silent_at_ = now + timeout_;
    // The daemon's first word acknowledges the Join. A lease already under way needs a heartbeat, at once.
    next_heartbeat_ = ranks_run ? now : now + interval_;
    if (!ranks_run) lease_end_ = silent_at_;
}

void DaemonSession::disconnected() {
    if (!has_forgotten_job()) status_ = Status::disconnected;
    next_heartbeat_ = silent_at_ = never;
}

void DaemonSession::forgotten() {
    disconnected();
    status_ = Status::forgotten;
    error_ = "it was restarted or has given the id to a new job, and no longer knows this job";
}

void DaemonSession::delayed(TimePoint now) {
    if (gives_leases()) silent_at_ = now + timeout_;
}

void DaemonSession::resumed(TimePoint now) {
    patient_until_ = now + timeout_;
    if (next_heartbeat_ != never) next_heartbeat_ = now;
}

void DaemonSession::renew_lease(const HeartbeatAck& ack, TimePoint now) {
    const TimePoint sent = std::min(now, TimePoint{Clock::duration{ack.sent_at}});
    lease_end_ = silent_at_ = sent + timeout_;
}

bool DaemonSession::take_due_heartbeat(TimePoint now) {
    if (now < next_heartbeat_) return false;
    next_heartbeat_ = now + interval_;
    return true;
}

bool DaemonSession::shows_dismissal() const { return std::ranges::count(welcome_.features, hangs_up_on_dismissal) > 0; }

std::string DaemonSession::describe_silence() const {
    return fmt::format("no heartbeat was answered for {}", describe(timeout_));
}

}  // namespace dlaunch
