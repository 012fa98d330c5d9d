#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "common/suspension_watch.hpp"
#include "rendezvousd/job/job.hpp"
#include "rendezvousd/server/admission.hpp"
#include "rendezvousd/server/held_messages.hpp"
#include "rendezvousd/server/job_entries.hpp"
#include "rendezvousd/server/job_figures.hpp"
#include "rendezvousd/server/job_memory.hpp"
#include "rendezvousd/server/server.hpp"
#include "rendezvousd/store/journal.hpp"

namespace dlaunch {

/// The owner of a connection to a standing daemon. Without named keys, everybody's name is empty.
struct User {
    std::string name;
    bool is_administrator = false;
};

/// Carries messages between agents' links and their jobs.
class Daemon {
public:
    struct Options {
        /// An embedded daemon serves this one job. A standing daemon has none.
        std::optional<std::string> only_job;
        std::vector<std::string> expected_hosts;
        /// Optional. Called when an agent from outside this process has been welcomed.
        Callback on_client;
        /// Optional. Called once for each job.
        std::function<void(const std::string& user, const std::string& job, const Verdict&)> on_verdict;
        /// Where jobs are saved, if they are.
        Journal* journal = nullptr;
    };

    Daemon(EventLoop& loop, Options options) : loop_{loop}, options_{std::move(options)}, delivery_deadline_{loop} {}

    /// Takes a client of the membership service.
    void serve(Client client, const User& user = {});
    /// A link to an embedded daemon for the agent in its process.
    [[nodiscard]] std::unique_ptr<Link> connect_within_process();
    /// Calls back when the other agents have heard the verdict, or have had their chance.
    void when_verdict_delivered(Callback done);

    [[nodiscard]] int links() const { return static_cast<int>(connections_.size()); }
    /// Of an embedded daemon's job, once an agent has joined it.
    [[nodiscard]] std::optional<JobHistory> history() const;

    // For a standing daemon.
    /// Takes a client of the control service.
    void serve_control(Client client, const User& user);
    /// A user may have `most_jobs` that have not ended, and as many again are remembered for `keep_finished`.
    /// All of them together may keep `most_job_bytes`.
    void set_limits(std::size_t most_jobs, std::size_t most_job_bytes, Duration keep_finished);
    /// Goes on with the saved jobs. `last_serial` is the highest that was given, maybe to a job that is forgotten.
    void restore(const std::vector<LoadedJob>& jobs, JobSerial last_serial);
    [[nodiscard]] std::size_t live_jobs(const std::string& user) const;
    /// By user.
    [[nodiscard]] std::map<std::string, JobFigures> figures() const;

private:
    struct HostedJob {
        HostedJob(EventLoop& loop, JobLabel own_label, Job state)
            : label{std::move(own_label)}, job{std::move(state)}, timer{loop} {}
        /// The time of an event. It first tells the job of a suspension of this process.
        [[nodiscard]] TimePoint now();

        JobLabel label;
        Job job;
        Timer timer;
        SuspensionWatch watch;
        /// As the job last gave it, or as it was saved.
        std::optional<TimePoint> last_round_formed;
        JobMemory memory;
        /// What its user's total has of `memory`.
        std::size_t counted_bytes = 0;
        /// Control connections that wait for its end.
        std::vector<LinkId> stoppers;
    };
    using JobRef = std::shared_ptr<HostedJob>;

    struct UsersJobs {
        /// The latest job of each id.
        std::map<std::string, JobSerial> by_id;
        std::map<std::string, JobSerial> by_launch;
        std::set<JobSerial> live;
        std::set<JobSerial> finished;
        std::size_t bytes = 0;
        /// Of the jobs that have ended here, less what restored ones brought with them.
        JobCounts counts;
    };

    struct Connection {
        explicit Connection(EventLoop& loop) : deadline{loop} {}
        std::unique_ptr<Link> link;
        User user;
        std::string job_id;
        Route route;
        TimePoint opened = Clock::now();
        bool is_control = false;
        bool joined = false;
        std::weak_ptr<HostedJob> job;
        HeldMessages held;
        /// Runs until the agent has joined, and again once it has been dismissed.
        Timer deadline;
    };

    LinkId adopt(std::unique_ptr<Link> link, const User& user, std::string job_id, const Route& route);
    void receive(LinkId id, std::string_view body);
    void join(LinkId id, Join join);
    /// The job that an agent may belong to, or null.
    [[nodiscard]] JobRef find_job(const Connection& connection, const Join& join);
    /// Null, after telling the agent why, if the job cannot be started.
    JobRef start_job(LinkId id, const Join& join);
    /// Empty if the user may start another job.
    [[nodiscard]] std::string objection_to_new_job(const std::string& user) const;
    JobRef host(const JobLabel& label, Job job);
    /// A job learns its launch from the disk, or from the first agent that names one.
    void index_by_launch(const HostedJob& hosted);
    void send(LinkId id, const JobMessage& message);
    void send_when_saved(Envelope envelope);
    /// Tells an agent that its orders wait for the disk, if they do.
    void explain_delay(LinkId id);
    void close(LinkId id, bool deliberately);
    /// Saves what an event has changed in a job, sends its messages, and sets its timer.
    void settle(const JobRef& hosted);
    void save(const JobRef& hosted) const;
    void when_saved(Callback callback) const;
    /// Moves a job that has ended to those that are only remembered.
    void retire(const JobRef& hosted);
    void forget(JobSerial serial);
    void count_memory(HostedJob& hosted);
    /// Whether the user's jobs may keep more, if need be after those that have ended are forgotten.
    [[nodiscard]] bool make_room(const std::string& user);
    void check_verdict_delivered();
    void receive_control(LinkId id, std::string_view body);
    /// What the wall clock is ahead of the steady one.
    [[nodiscard]] static Duration wall_offset();
    [[nodiscard]] Welcome welcome() const { return {.standing = standing(), .durable = options_.journal != nullptr}; }
    [[nodiscard]] bool standing() const { return !options_.only_job; }

    EventLoop& loop_;
    Options options_;
    std::size_t most_jobs_ = SIZE_MAX;
    std::size_t most_job_bytes_ = SIZE_MAX;
    Duration keep_finished_ = longest_duration;
    LinkId last_link_ = 0;
    JobSerial last_serial_ = 0;
    std::unordered_map<LinkId, Connection> connections_;
    std::map<JobSerial, JobRef> jobs_;
    std::map<std::string, UsersJobs> users_;
    Callback verdict_delivered_;
    Timer delivery_deadline_;
};

}  // namespace dlaunch
