#pragma once

#include <string>

#include "common/net/socket.hpp"
#include "common/protocol/job_messages.hpp"
#include "common/text.hpp"

namespace dlaunch {

/// An agent as the daemon knows it: what it said, and how its connection came.
struct Member {
    Join join;
    Route route;

    /// The rank of a task, else the node rank, if the agent has one.
    [[nodiscard]] std::optional<int> claim() const { return join.task ? join.task->rank : join.node_rank; }

    [[nodiscard]] bool shares_host_with(const Member& other) const {
        if (route.within_host() && other.route.within_host()) return true;
        return route.peer.address == other.route.peer.address && join.host == other.join.host;
    }

    /// "node02 (pid 4711)", since several agents may share a host.
    [[nodiscard]] std::string name() const { return fmt::format("{} (pid {})", join.host, join.pid); }
};

}  // namespace dlaunch
