#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "rendezvousd/job.hpp"
#include "rendezvousd/server.hpp"

namespace dlaunch {

/// Carries messages between agents' links and their jobs.
class Daemon {
public:
    struct Options {
        /// An embedded daemon serves this one job. A standing daemon has none.
        std::optional<std::string> only_job;
        std::vector<std::string> expected_hosts;
        /// Optional. Called when an agent from outside this process has been welcomed.
        Callback on_caller;
        /// Optional. Called once for each job.
        std::function<void(const std::string& job, const Verdict&)> on_verdict;
    };

    Daemon(EventLoop& loop, Options options) : loop_{loop}, options_{std::move(options)}, farewell_{loop} {}

    /// Takes a caller of the membership service.
    void serve(Caller caller);

    /// A link to an embedded daemon for the agent in its process.
    [[nodiscard]] std::unique_ptr<Link> connect_within_process();

    /// Calls back when the other agents have heard the verdict, or have had their chance.
    void when_farewells_said(Callback done);

private:
    struct HostedJob {
        HostedJob(EventLoop& loop, std::string job_id, Job state)
            : id{std::move(job_id)}, job{std::move(state)}, timer{loop} {}
        std::string id;
        Job job;
        Timer timer;
        TimePoint timer_due = never;
        bool announced = false;
    };
    struct Connection {
        explicit Connection(EventLoop& loop) : deadline{loop} {}
        std::unique_ptr<Link> link;
        std::string job_id;
        Route route;
        bool joined = false;
        std::weak_ptr<HostedJob> job;
        /// Runs until the agent has joined, and again once it has been dismissed.
        Timer deadline;
    };

    void adopt(std::unique_ptr<Link> link, std::string job_id, const Route& route);
    void receive(LinkId id, std::string_view body);
    void join(LinkId id, Join join);
    void send(LinkId id, const JobMessage& message);
    void close(LinkId id, bool deliberately);
    void settle(const std::shared_ptr<HostedJob>& hosted);
    void check_farewells();
    [[nodiscard]] bool standing() const { return !options_.only_job; }

    EventLoop& loop_;
    Options options_;
    LinkId last_link_ = 0;
    std::unordered_map<LinkId, Connection> connections_;
    std::map<std::string, std::shared_ptr<HostedJob>> jobs_;
    Callback farewells_said_;
    Timer farewell_;
};

}  // namespace dlaunch
