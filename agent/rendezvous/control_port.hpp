#pragma once

#include <map>
#include <memory>

#include "agent/plan/spec.hpp"
#include "common/net/link.hpp"
#include "common/net/listener.hpp"
#include "common/protocol/control_messages.hpp"

namespace dlaunch {

/// Where dlaunchctl finds this process: an abstract Unix socket, which needs no file and goes with its holder.
/// Only the same user is served. A job runs without one if it must.
class ControlPort {
public:
    struct Handlers {
        /// Fills in what changes: the state and the progress.
        std::function<void(JobSummary&)> describe;
        /// False if there is nobody to ask. The answer is for `pass_on`.
        std::function<bool(const Query&)> ask;
        std::function<void(const StopRequest&)> stop;
        /// Optional. False if there is no way to the rank. The answers are for `pass_on`.
        std::function<bool(const AttachRequest&)> attach;
    };

    ControlPort(EventLoop& loop, const AgentSpec& spec, std::string role, std::string identity, Handlers handlers);

    /// Returns false if the status is for somebody else.
    bool pass_on(const RankStatus& status);
    void pass_on(const AttachReply& reply);

    /// For a job that has no agent yet, because it waits for GPUs.
    [[nodiscard]] static Handlers while_waiting(std::function<void(const StopRequest&)> stop);

private:
    /// The client that has a rank's terminal.
    struct Attachment {
        int client = 0;
        int pid = 0;
        /// Output has been left out, since the client does not keep up.
        bool behind = false;
    };

    void accept(UniqueFd socket);
    void drop(int id);
    void receive(int id, std::string_view body);
    void ask(int id, Query query);
    void attach(int id, const AttachRequest& request);
    /// Empty if there is no reason.
    [[nodiscard]] std::string why_not_attach(int rank) const;
    [[nodiscard]] JobSummary summary() const;

    EventLoop& loop_;
    const AgentSpec& spec_;
    JobSummary summary_;
    TimePoint started_ = Clock::now();
    Handlers handlers_;
    std::optional<Listener> listener_;
    int last_id_ = 0;
    std::map<int, std::unique_ptr<Link>> clients_;
    /// By rank.
    std::map<int, Attachment> attachments_;
};

/// The program and its arguments, as a JobSummary has them.
[[nodiscard]] std::string summarize(const Program& program);

/// A connection to a ControlPort, with what its name tells even if its process is suspended.
struct ControlConnection {
    UniqueFd socket;
    int pid = 0;
    /// As in a JobSummary, and text that is equal for the processes of one job. Release 0.1.0 leaves both empty.
    std::string role;
    std::string job_tag;
};

/// Connects to each of this user's dlaunch processes on this machine.
[[nodiscard]] std::vector<ControlConnection> connect_to_own_jobs();

}  // namespace dlaunch
