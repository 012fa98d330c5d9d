#pragma once

// The hosts that --hosts or --hostfile names, and how they relate to those of a scheduler.

#include <optional>
#include <vector>

#include "launcher/hosts/host.hpp"
#include "launcher/options/options.hpp"

namespace dlaunch {

[[nodiscard]] bool lists_hosts(const Options& options);

/// Throws a Failure.
[[nodiscard]] std::vector<Host> read_listed_hosts(const Options& options);

/// For each listed host, its position among the granted ones, if it is one of them and no earlier entry was.
/// A list may name a node by its address, with a network's suffix as in "node01-ib", or, if it is `own_node`, as
/// localhost. Only an address makes this ask the resolver.
[[nodiscard]] std::vector<std::optional<std::size_t>> find_among_granted(const std::vector<Host>& listed,
                                                                         const std::vector<Host>& granted,
                                                                         std::optional<int> own_node);

}  // namespace dlaunch
