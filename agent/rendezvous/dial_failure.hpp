#pragma once

namespace dlaunch {

/// Why an agent got no link to its daemon.
enum class DialFailure {
    /// The network or the resolver failed, which may pass.
    passing,
    nobody_listens,
    /// The daemon answered and said no.
    refused,
};

}  // namespace dlaunch
