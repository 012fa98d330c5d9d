#pragma once

// The two ends of the doctor's test of one link. Both block, for a few seconds a block, and need SIGPIPE ignored.

#include "common/net/address.hpp"
#include "rendezvousd/diagnosis/link_comparison.hpp"

namespace dlaunch {

/// Sends blocks of data to a node that echoes them, and takes the quickest exchange.
[[nodiscard]] LinkResult measure_link(const SocketAddress& partner);

/// Serves one call of `measure_link`.
void echo_for_partner(int listener);

}  // namespace dlaunch
