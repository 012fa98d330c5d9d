#pragma once

#include <algorithm>
#include <string>

#include "common/protocol/greeting.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// What an agent knows of its daemon: whether it is connected, when heartbeats are due, and when the lease ends.
class DaemonSession {
public:
    /// `name` completes "waiting for ...". With a `heartbeat_timeout` of zero there are no heartbeats and no lease.
    DaemonSession(std::string name, Duration heartbeat_timeout) : name_{std::move(name)}, timeout_{heartbeat_timeout} {}

    void send_heartbeats_at_least_every(Duration interval) { interval_ = std::min(interval_, interval); }

    void connected(const Welcome& welcome, bool ranks_run, TimePoint now);
    void disconnected();
    /// The daemon has given its verdict, so nothing more is said to it but heartbeats.
    void concluded() { status_ = Status::concluded; }
    /// The daemon came back without any record of this job.
    void forgotten();
    /// Records why the daemon cannot be reached.
    void set_error(std::string error) { error_ = std::move(error); }

    /// The daemon has said that its answer is delayed, which shows that it lives.
    void delayed(TimePoint now);
    /// This process was suspended, so the daemon gets a heartbeat at once and a whole timeout to answer it.
    void resumed(TimePoint now);

    void renew_lease(const HeartbeatAck& ack, TimePoint now);
    void drop_lease() { lease_end_ = never; }
    /// True once for each heartbeat that is to be sent.
    [[nodiscard]] bool take_due_heartbeat(TimePoint now);

    [[nodiscard]] bool is_connected() const { return status_ == Status::connected; }
    [[nodiscard]] bool has_forgotten_job() const { return status_ == Status::forgotten; }
    [[nodiscard]] bool is_silent(TimePoint now) const { return now >= std::max(silent_at_, patient_until_); }
    [[nodiscard]] bool is_standing() const { return welcome_.standing; }
    /// It will remember this job when it comes back.
    [[nodiscard]] bool keeps_job() const { return welcome_.durable && !has_forgotten_job(); }
    /// Whether the keeper of a suspended node can see that it has been dismissed.
    [[nodiscard]] bool shows_dismissal() const;
    [[nodiscard]] bool gives_leases() const { return timeout_ > Duration::zero(); }
    [[nodiscard]] TimePoint lease_end() const { return lease_end_; }
    /// When to give up on a new lease. After a suspension that is past the lease's end, with the ranks held stopped.
    [[nodiscard]] TimePoint lease_lost_at() const { return std::max(lease_end_, patient_until_); }
    /// The next heartbeat, or the end of the wait for an answer.
    [[nodiscard]] TimePoint next_deadline() const {
        return std::min(next_heartbeat_, std::max(silent_at_, patient_until_));
    }

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] const std::string& error() const { return error_; }
    [[nodiscard]] std::string describe_silence() const;

private:
    enum class Status { disconnected, connected, concluded, forgotten };

    std::string name_;
    Duration timeout_;
    Duration interval_ = timeout_ / 4;
    Status status_ = Status::disconnected;
    Welcome welcome_;
    std::string error_ = "no answer yet";
    TimePoint next_heartbeat_ = never;
    TimePoint silent_at_ = never;
    TimePoint lease_end_ = never;
    TimePoint patient_until_;
};

}  // namespace dlaunch
