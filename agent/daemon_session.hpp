#pragma once

#include <optional>
#include <string>

#include "common/protocol/greeting.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// What an agent knows of its daemon: whether it is connected, when heartbeats are due, and when the lease ends.
class DaemonSession {
public:
    /// `name` completes "waiting for ...". With a `heartbeat_timeout` of zero there are no heartbeats and no lease.
    DaemonSession(std::string name, Duration heartbeat_timeout) : name_{std::move(name)}, timeout_{heartbeat_timeout} {}

    void connected(const Welcome& welcome, bool ranks_run, TimePoint now);
    void disconnected();
    /// The daemon has given its verdict, so nothing more is said to it but heartbeats.
    void concluded() { status_ = Status::concluded; }
    /// The daemon came back without any record of this job.
    void forgotten();
    /// Records why the daemon cannot be reached.
    void set_error(std::string error) { error_ = std::move(error); }

    /// Takes a message of the daemon's other than a Delayed.
    void heard(const JobMessage& message);
    /// Returns whether the reason is news.
    [[nodiscard]] bool delayed(const Delayed& delay, TimePoint now);
    /// When the agent began to wait for the daemon, which is now unless it already waits. A new link does not end that
    /// wait, since a daemon may take calls and answer none.
    TimePoint wait_from(TimePoint now);

    void renew_lease(const HeartbeatAck& ack, TimePoint now);
    void drop_lease() { lease_end_ = never; }
    /// True once for each heartbeat that is to be sent.
    [[nodiscard]] bool take_due_heartbeat(TimePoint now);

    [[nodiscard]] bool is_connected() const { return status_ == Status::connected; }
    [[nodiscard]] bool has_forgotten_job() const { return status_ == Status::forgotten; }
    [[nodiscard]] bool is_silent(TimePoint now) const { return now >= silent_at_; }
    [[nodiscard]] bool is_standing() const { return welcome_.standing; }
    /// It will remember this job when it comes back.
    [[nodiscard]] bool keeps_job() const { return welcome_.durable && !has_forgotten_job(); }
    [[nodiscard]] bool gives_leases() const { return timeout_ > Duration::zero(); }
    /// What the daemon has said of an order that has not come yet, and when it first did.
    [[nodiscard]] const std::optional<Delayed>& delay() const { return delay_; }
    [[nodiscard]] TimePoint delayed_since() const { return delayed_since_; }
    [[nodiscard]] TimePoint lease_end() const { return lease_end_; }
    /// The next heartbeat, or the end of the wait for an answer.
    [[nodiscard]] TimePoint next_deadline() const { return std::min(next_heartbeat_, silent_at_); }

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] const std::string& error() const { return error_; }
    [[nodiscard]] std::string describe_silence() const;

private:
    enum class Status { disconnected, connected, concluded, forgotten };

    std::string name_;
    Duration timeout_;
    Status status_ = Status::disconnected;
    Welcome welcome_;
    std::string error_ = "no answer yet";
    TimePoint next_heartbeat_ = never;
    TimePoint silent_at_ = never;
    TimePoint lease_end_ = never;
    TimePoint waiting_since_ = never;
    std::optional<Delayed> delay_;
    TimePoint delayed_since_;
};

}  // namespace dlaunch
