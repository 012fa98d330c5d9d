#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/text.hpp"
#include "rendezvousd/job/job.hpp"

namespace dlaunch {

/// The Join of the one agent on a host that is named n1, n2 and so on.
inline Join join_from(const std::string& host, int members, std::optional<int> node_rank = {}, int ranks = 1) {
    return {.agent = host,
            .host = host,
            .members = members,
            .node_rank = node_rank,
            .ranks = ranks,
            .heartbeat_timeout = 30s,
            .join_timeout = 10min};
}

inline Route route_from(const std::string& host) {
    return {.peer = {Address::parse(fmt::format("10.0.0.{}", host.substr(1))).value_or(Address{})}};
}

/// A job, and what each of its links has been sent. Links are numbered from 0 as agents join.
struct JobScene {
    explicit JobScene(bool standing = false) : job{standing} {}

    void add(const Join& join) { job.join(links++, join, route_from(join.host), now); }
    void from(LinkId link, const JobMessage& message) { job.receive(link, message, now); }

    void from_all(const JobMessage& message) {
        for (LinkId link = 0; link < links; ++link) from(link, message);
    }

    void pass(Duration time) {
        now += time;
        if (job.next_deadline() <= now) job.advance_to(now);
    }

    template <class Message>
    std::vector<Message> sent(LinkId link) {
        for (Envelope& envelope : job.take_outbox()) history.push_back(std::move(envelope));
        std::vector<Message> messages;
        for (const Envelope& envelope : history) {
            const auto* message = std::get_if<Message>(&envelope.message);
            if (message != nullptr && envelope.link == link) messages.push_back(*message);
        }
        return messages;
    }

    /// Gives the answers that take an attempt through its setup.
    void prepare(int attempt = 0) {
        from_all(StoreOpened{attempt, 1234, "token", "127.0.0.1"});
        from_all(Probed{attempt, 0, {""}});
    }

    void start_two(int max_restarts = 0) {
        for (const int rank : {0, 1}) {
            Join join = join_from(fmt::format("n{}", rank + 1), 2, rank);
            join.max_restarts = max_restarts;
            add(join);
        }
        prepare();
    }

    Job job;
    TimePoint now = TimePoint{} + 1h;
    LinkId links = 0;
    std::vector<Envelope> history;
};

}  // namespace dlaunch
