#pragma once

// Between dlaunchctl and a dlaunch on its machine, or a standing daemon. Field order is wire format.

#include "common/protocol/attach_messages.hpp"
#include "common/protocol/job_messages.hpp"
#include "common/protocol/progress.hpp"

namespace dlaunch {

/// What a dlaunch says first to whoever connects. A daemon sends one for each job that the client may see.
struct JobSummary {
    std::string job_id;
    /// Equal for the processes of one job, and for no others.
    std::string identity;
    /// "launcher", "agent" or "daemon".
    std::string role;
    std::string program;
    std::string state;
    Duration age{};
    Progress progress;
    /// At a daemon: the name of its key.
    std::string user;
    /// At a daemon: how it ended.
    std::optional<Verdict> verdict;
    /// Under --detach: the host of the dlaunch that was given it.
    std::string detached_on;
};

struct EndOfSummaries {
    /// After a daemon's list: the client is no administrator, and has been sent only its own user's jobs.
    bool own_jobs_only = false;
};

/// Which of a daemon's jobs the requests that follow are about.
struct ChooseJob {
    std::string identity;
};

/// A Query is answered with RankStatus. When the job has ended after a StopRequest, a daemon sends EndOfSummaries,
/// and a dlaunch exits.
using ControlMessage =
    std::variant<JobSummary, Query, RankStatus, StopRequest, EndOfSummaries, ChooseJob, AttachRequest, AttachReply>;

[[nodiscard]] std::string encode_control(const ControlMessage& message);
[[nodiscard]] std::optional<ControlMessage> decode_control(std::string_view body);
/// Whether the body is an optional message that a later release added, which is to be skipped.
[[nodiscard]] bool is_later_control_message(std::string_view body);

}  // namespace dlaunch
