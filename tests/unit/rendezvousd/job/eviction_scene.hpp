#pragma once

#include <algorithm>
#include <map>

#include "tests/support/job_disk.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

namespace dlaunch {

/// A job of nodes n1, n2 and so on with one rank each, whose agents answer every order at once.
struct EvictionScene : JobScene {
    EvictionScene(int nodes, const Recovery& recovery, int max_restarts = 20)
        : JobScene{true}, terms{join_from("", nodes)} {
        terms.recovery = recovery;
        terms.max_restarts = max_restarts;
        for (int node = 1; node <= nodes + recovery.spares; ++node) call(fmt::format("n{}", node));
        obey();
    }

    /// An agent on that host calls: its first, or the one that `agent` names.
    void call(const std::string& host, const std::string& agent = {}) {
        Join join = terms;
        join.host = host;
        join.agent = agent.empty() ? host : agent;
        link_of[host] = links;
        add(join);
    }

    void obey() {
        for (auto orders = job.take_outbox(); !orders.empty(); orders = job.take_outbox()) {
            for (const Envelope& order : orders) obey(order);
        }
        disk.save(job);
    }

    void obey(const Envelope& order) {
        history.push_back(order);
        if (const auto* opening = std::get_if<OpenStore>(&order.message)) {
            from(order.link, StoreOpened{opening->attempt, 1234, "token", "127.0.0.1"});
        } else if (const auto* probe = std::get_if<Probe>(&order.message)) {
            from(order.link, Probed{probe->attempt, 0, {""}});
        } else if (const auto* stop = std::get_if<Stop>(&order.message)) {
            from(order.link, Ended{stop->attempt, 1});
        } else if (const auto* round = std::get_if<Round>(&order.message)) {
            attempt = round->attempt;
            hosts.resize(static_cast<std::size_t>(round->placement.nodes));
            for (const auto& [host, link] : link_of) {
                if (link == order.link) hosts.at(static_cast<std::size_t>(round->placement.node_rank)) = host;
            }
        }
    }

    void fail(int rank, const std::string& exception = "ValueError: boom") {
        from(link_of.at(hosts.at(static_cast<std::size_t>(rank))),
             RankFailed{.attempt = attempt, .rank = rank, .exit_code = 1, .evidence = {.exception = exception}});
        obey();
        // A job that keeps failing at once pauses.
        while (!job.verdict() && job.describe_state() != "running") wait(1s);
    }

    void wait(Duration time) {
        now += time;
        from_all(Heartbeat{});
        pass({});
        obey();
    }

    void lose(const std::string& host) {
        job.link_closed(link_of.at(host), true, now);
        obey();
    }

    void restart_daemon() {
        job = disk.restore(now);
        for (const auto& [host, link] : std::map{link_of}) call(host);
        obey();
    }

    /// Lets the ranks succeed, if they still run.
    std::vector<Eviction> evicted_in_the_end() {
        from_all(Ended{attempt});
        return job.verdict().value_or(Verdict{}).evicted;
    }

    [[nodiscard]] std::string running() const { return join(hosts, " "); }

    Join terms;
    JobDisk disk;
    std::map<std::string, LinkId> link_of;
    int attempt = -1;
    /// Of the latest round, by node rank.
    std::vector<std::string> hosts;
};

}  // namespace dlaunch
