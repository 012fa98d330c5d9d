#pragma once

// `dlaunchctl evict` and `restart`. Field order is wire format: add at the end only.

#include <optional>
#include <string>

namespace dlaunch {

/// Asks for a new attempt that costs no restart.
struct Intervention {
    /// The node to go on without: its host, or its node rank.
    std::optional<std::string> evict;
    /// Where the command was given. The dlaunch or the daemon that takes it fills this in.
    std::string from;
};

struct InterventionReply {
    bool accepted = false;
    /// What the job does now, or why it refuses.
    std::string text;
};

}  // namespace dlaunch
