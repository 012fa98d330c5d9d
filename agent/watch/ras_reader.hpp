#pragma once

#include <mutex>

#include "agent/watch/ras_client.hpp"
#include "agent/watch/ras_tracker.hpp"

namespace dlaunch {

/// Follows one attempt's collectives through the RAS of NCCL in this node's ranks. Any thread may use it.
/// `processes` are those that are known to be the job's.
class RasReader {
public:
    /// `patience` is the shortest standstill that anybody will ask about.
    RasReader(std::uint16_t port, Duration patience) : port_{port}, patience_{patience} {}

    /// Whether anybody listens on the port, which takes no look at any process.
    [[nodiscard]] bool has_listeners() const;
    [[nodiscard]] bool is_served_by(const std::vector<pid_t>& processes) const;

    /// Blocks for one report. Returns the pause until the next.
    [[nodiscard]] Duration poll(const std::vector<pid_t>& processes);
    /// For when the polling stops.
    void forget();

    /// What the polls have shown; nothing if they fail. It blocks only for the last look at ranks that are about to be
    /// stopped, which has details and no patience, and then for `hook_timeout` at most.
    [[nodiscard]] std::vector<RankTrace> read(const std::vector<pid_t>& processes, const TraceRequest& request);

private:
    [[nodiscard]] std::vector<RankTrace> read_afresh(const std::vector<pid_t>& processes) const;

    std::uint16_t port_;
    Duration patience_;
    std::mutex mutex_;
    RasTracker tracker_;
    bool has_failed_ = false;
};

}  // namespace dlaunch
