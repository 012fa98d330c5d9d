#pragma once

#include "common/os/environment.hpp"

namespace dlaunch {

/// The launcher's environment, as far as it is passed on to other nodes.
struct ForwardedEnvironment {
    /// The user's own: it replaces what the node's login has.
    Environment overriding;
    /// Used only where the node has no value of its own.
    Environment fallback;
};

[[nodiscard]] ForwardedEnvironment sort_for_forwarding(const Environment& environment);

}  // namespace dlaunch
