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
    };

    ControlPort(EventLoop& loop, const AgentSpec& spec, std::string role, std::string identity, Handlers handlers);

    /// Returns false if the status is for somebody else.
    bool pass_on(const RankStatus& status);

private:
    void accept(UniqueFd socket);
    void receive(int id, std::string_view body);
    [[nodiscard]] JobSummary summary() const;

    EventLoop& loop_;
    JobSummary summary_;
    TimePoint started_ = Clock::now();
    Handlers handlers_;
    std::optional<Listener> listener_;
    int last_id_ = 0;
    std::map<int, std::unique_ptr<Link>> clients_;
};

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
