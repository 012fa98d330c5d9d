#pragma once

#include <vector>

#include "common/protocol/control_messages.hpp"
#include "launcher/ctl/daemon_address.hpp"
#include "launcher/detach/kept_logs.hpp"

namespace dlaunch {

/// A job, and a connection to the dlaunch or the daemon that knows it. A detached job that has ended, or runs on
/// another host, is known only by its log. Calls block, and throw a Failure.
class LiveJob {
public:
    // Both list each job once, the oldest first.
    [[nodiscard]] static std::vector<LiveJob> find_here();
    /// Throws a Failure if `user` is given, and the daemon does not show that user's jobs to this key.
    [[nodiscard]] static std::vector<LiveJob> find_at(const DaemonAddress& daemon, const std::string& user);
    /// Gives the detached ones among this machine's jobs their logs, and adds a job for each other log.
    static void add_logs(std::vector<LiveJob>& jobs);

    [[nodiscard]] const JobSummary& summary() const { return summary_; }
    [[nodiscard]] bool has_ended() const { return summary_.verdict.has_value(); }
    /// Empty before `add_logs`.
    [[nodiscard]] const std::optional<KeptLog>& log() const { return log_; }
    /// What messages call it: "job 'ID'".
    [[nodiscard]] std::string title() const;
    /// The process id of its dlaunch, or 0 for a job at a daemon or on another host.
    [[nodiscard]] int pid() const { return pid_; }
    /// That, and those of the other dlaunch processes that it has on this machine.
    [[nodiscard]] std::vector<int> pids() const;
    /// Its other name: its pid, HOST:PID on another host, or at a daemon # and its number.
    [[nodiscard]] std::string handle() const;
    /// Whether the name is its id, its handle, or the pid of any other dlaunch that it has on this machine.
    [[nodiscard]] bool is_named(const std::string& name) const;

    [[nodiscard]] RankStatus ask(const Query& query);
    /// Returns when the job has ended.
    void stop(bool kill);

private:
    LiveJob(std::shared_ptr<BlockingLink> link, std::string holder)
        : link_{std::move(link)}, holder_{std::move(holder)} {}

    explicit LiveJob(KeptLog log);

    /// Whether another process on this machine belongs to this job.
    [[nodiscard]] bool has_process(const LiveJob& process) const;
    /// Counts that process as this job's, and takes from it what a silent launcher has not said.
    void add_process(const LiveJob& process);

    /// Throws if it runs, and is known only by its log.
    void check_reachable() const;
    void request(const ControlMessage& message);
    /// If the link was to a leader that has gone, sends the request again to the next one. Returns whether it did.
    bool repeat_at_next_leader(const ControlMessage& message);
    /// The next message. Empty at the deadline, or if the connection has closed.
    [[nodiscard]] std::optional<ControlMessage> receive(TimePoint deadline);

    std::shared_ptr<BlockingLink> link_;
    /// For a job at daemons that take over from each other.
    std::optional<DaemonAddress> daemons_;
    /// What messages call the process at the other end.
    std::string holder_;
    int pid_ = 0;
    /// The other dlaunch processes that it has on this machine.
    std::vector<int> other_pids_;
    /// From the name of its control port, for a job on this machine.
    std::string job_tag_;
    JobSummary summary_;
    std::optional<KeptLog> log_;
    bool closed_ = false;
};

}  // namespace dlaunch
