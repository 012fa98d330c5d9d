#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/net/socket.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// A member's number in its job. It grows with each agent that joins, and is never reused.
using MemberId = int;

/// One agent of a job: what it said of itself in its Join, which explains the fields, and how its connection came.
struct Member {
    std::string agent;
    int life = 0;
    std::string host;
    int pid = 0;
    std::optional<int> node_rank;
    std::optional<Task> task;
    int ranks = 1;
    std::string role;
    std::string program;
    /// The length of its own lease.
    Duration heartbeat_timeout{};
    std::vector<std::string> addresses;
    bool addresses_fixed = false;
    bool master_named = false;
    std::vector<std::string> library_addresses;
    NodeReport report;
    Route route;

    /// The rank of a task, else the node rank, if the agent has one.
    [[nodiscard]] std::optional<int> claim() const { return task ? task->rank : node_rank; }
    [[nodiscard]] bool shares_host_with(const Member& other) const;
    /// "node02 (pid 4711)", since several agents may share a host.
    [[nodiscard]] std::string name() const;
};

/// The part of a Join that is about its sender.
[[nodiscard]] Member member_of(const Join& join, const Route& route = {});

/// What is out of bounds in a Join; empty if nothing is.
[[nodiscard]] std::string find_flaw(const Join& join);

}  // namespace dlaunch
