#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dlaunch {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Duration = std::chrono::milliseconds;

inline constexpr TimePoint never = TimePoint::max();

/// Longer durations are refused, so that adding one to a time point cannot overflow.
inline constexpr Duration longest_duration = std::chrono::hours{24 * 365};

/// Seconds ("1.5"), or a number with ms, s, m or h.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text);

/// "500 ms", "2.5 s", "10 min".
[[nodiscard]] std::string describe(Duration duration);

/// Rounded up, and never negative.
[[nodiscard]] Duration time_until(TimePoint deadline, TimePoint now);

[[nodiscard]] std::int64_t wall_clock_ms();

/// The timeout argument with which poll() returns at the deadline.
[[nodiscard]] int poll_timeout(TimePoint deadline);

}  // namespace dlaunch
