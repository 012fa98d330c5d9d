#pragma once

#include <functional>
#include <string>

namespace dlaunch {

/// Where the daemon's library puts a line for people: the service's log, or an agent's standard error.
using Warn = std::function<void(const std::string&)>;

/// Passes on a few lines a minute, so that strangers cannot flood a log.
[[nodiscard]] Warn throttled(Warn warn);

}  // namespace dlaunch
