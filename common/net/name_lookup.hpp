#pragma once

#include <optional>

#include "common/os/doorbell.hpp"
#include "common/net/socket.hpp"

namespace dlaunch {

/// Resolves a name on a thread of its own, so that a dead resolver holds up neither signals nor exit.
class NameLookup {
public:
    NameLookup(EventLoop& loop, const std::string& host, std::function<void(const Resolution&)> done);

private:
    Timer immediate_;
    std::optional<Doorbell> doorbell_;
};

/// Blocks, but for no longer than the timeout.
[[nodiscard]] Resolution resolve_within(const std::string& host, Duration timeout);

}  // namespace dlaunch
