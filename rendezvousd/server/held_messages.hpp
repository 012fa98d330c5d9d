#pragma once

#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// Whether a message depends on nothing that is saved. It must then not wait for a slow disk, or a lease could run out.
[[nodiscard]] bool needs_no_save(const JobMessage& message);

/// Counts the messages for one link that wait for the daemon's disk, so that its agent can be told what it waits for.
class HeldMessages {
public:
    void hold(const JobMessage& message, TimePoint now);
    void release(const JobMessage& message, TimePoint now);

    /// What to tell the agent, if an order has waited for long. `trouble` is the disk's error, if it gave one.
    [[nodiscard]] std::optional<Delayed> notice(const std::string& trouble, TimePoint now) const;

private:
    int orders_ = 0;
    /// Those of them that end an agent's ranks.
    int endings_ = 0;
    /// Since when the disk has let no order pass.
    TimePoint since_;
};

}  // namespace dlaunch
