#pragma once

#include <string_view>
#include <thread>

#include "common/os/event_loop.hpp"

namespace dlaunch {

/// Starts a thread that takes no signals. Throws a Failure that names its purpose if none can be had.
[[nodiscard]] std::thread start_thread(std::string_view purpose, Callback work);

}  // namespace dlaunch
