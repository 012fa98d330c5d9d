#pragma once

#include <functional>
#include <string_view>
#include <thread>

#include "common/time.hpp"

namespace dlaunch {

/// Starts a thread that takes no signal. Throws a Failure, which names the purpose, at the limit on processes.
///
/// A thread that a job cannot do without must start before the ranks, which may use that limit up.
[[nodiscard]] std::thread start_thread(std::string_view purpose, std::function<void()> body);

/// As `start_thread`, for a thread that nobody joins. Its body must own all that it touches.
void start_detached(std::string_view purpose, std::function<void()> body);

/// Runs work that can block, and then `then`, on a thread that nobody joins; or in this thread if no other can be had.
/// Both must own all that they touch.
void run_detached(std::function<void()> work, std::function<void()> then);

/// As `run_detached`, and waits for the work, but no longer than `timeout`.
void run_within(Duration timeout, std::function<void()> work);

/// Whether such work is still under way. It may hold the dynamic loader's lock, for which `exit` would wait.
[[nodiscard]] bool has_detached_work();

}  // namespace dlaunch
