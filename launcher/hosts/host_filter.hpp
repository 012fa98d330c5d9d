#pragma once

#include <string>
#include <vector>

#include "launcher/hosts/host.hpp"

namespace dlaunch {

/// Applies DeepSpeed's --include or --exclude, as in "a@b:0,2", or a list such as "n[1-2],b:0-3".
/// Hosts keep their order. Throws a Failure.
[[nodiscard]] std::vector<Host> filter_hosts(const std::vector<Host>& hosts, const std::string& include,
                                             const std::string& exclude);

}  // namespace dlaunch
