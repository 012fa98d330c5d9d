#pragma once

// Between dlaunchctl and a dlaunch of the same user on one machine. Field order is wire format: add at the end only.

#include "agent/progress.hpp"
#include "common/job_messages.hpp"

namespace dlaunch {

/// What a dlaunch says first to whoever connects.
struct JobCard {
    std::string job_id;
    /// Equal for the processes of one job, and for no others.
    std::string identity;
    /// "launcher" or "agent".
    std::string role;
    std::string program;
    std::string state;
    Duration age{};
    Progress progress;
};

/// A Query is answered with RankNews. After a StopRequest, the connection closes when dlaunch exits.
using ControlMessage = std::variant<JobCard, Query, RankNews, StopRequest>;

[[nodiscard]] std::string encode_control(const ControlMessage& message);
[[nodiscard]] std::optional<ControlMessage> decode_control(std::string_view body);

}  // namespace dlaunch
