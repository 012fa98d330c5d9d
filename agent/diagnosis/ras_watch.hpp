#pragma once

#include <memory>

#include "agent/diagnosis/local_rank.hpp"
#include "agent/watch/ras_reader.hpp"
#include "common/os/blocking_call.hpp"

namespace dlaunch {

/// What a thread needs to ask NCCL's RAS.
struct RasAccess {
    std::shared_ptr<RasReader> reader;
    /// Other agents of the job run on this node, and their ranks listen on the same port.
    bool has_siblings = false;

    /// Blocks. The processes whose sockets may be asked.
    [[nodiscard]] std::vector<pid_t> list_processes(const LocalRankMap& ranks) const;
};

/// Polls RAS, for as long as the daemon wants this agent to.
class RasWatch {
public:
    RasWatch(EventLoop& loop, RasAccess access, const LocalRankMap& ranks)
        : access_{std::move(access)}, ranks_{ranks}, next_poll_{loop}, polling_{loop} {}

    [[nodiscard]] const RasAccess& access() const { return access_; }
    void set_wanted(bool wanted);

private:
    void poll();

    RasAccess access_;
    const LocalRankMap& ranks_;
    bool is_wanted_ = false;
    Timer next_poll_;
    BlockingCall polling_;
};

}  // namespace dlaunch
