#pragma once

#include <vector>

#include "agent/control_port.hpp"

namespace dlaunch {

/// A connection to one running dlaunch of this user. Calls block, and throw a Failure at their deadlines.
class LiveJob {
public:
    /// One for each job, the oldest first.
    [[nodiscard]] static std::vector<LiveJob> find_all();

    [[nodiscard]] const JobCard& card() const { return card_; }
    [[nodiscard]] int pid() const { return connection_.pid; }

    [[nodiscard]] RankNews ask(Depth depth);
    /// Returns when dlaunch has exited.
    void stop(bool kill);

private:
    explicit LiveJob(ControlConnection connection) : connection_{std::move(connection)} {}

    /// Empty at the deadline, or if the connection has closed.
    [[nodiscard]] std::optional<ControlMessage> receive(TimePoint deadline);

    ControlConnection connection_;
    JobCard card_;
    std::string unread_;
    bool closed_ = false;
};

}  // namespace dlaunch
