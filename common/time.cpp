#include "common/time.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>

#include "common/text.hpp"

namespace dlaunch {

std::optional<Duration> parse_duration(std::string_view text) {
    double number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
    if (error != std::errc{}) return std::nullopt;

    const std::string_view unit{end, text.end()};
    if (unit.empty() || unit == "s") {
        number *= 1e3;
    } else if (unit == "m") {
        number *= 60e3;
    } else if (unit == "h") {
        number *= 3600e3;
    } else if (unit != "ms") {
        return std::nullopt;
    }
    if (std::isnan(number) || number < 0 || number > static_cast<double>(longest_duration.count())) {
        return std::nullopt;
    }
    return std::chrono::round<Duration>(std::chrono::duration<double, std::milli>{number});
}

std::string describe(Duration duration) {
    if (duration < 1s) return fmt::format("{} ms", duration.count());
    const auto tenths = (duration.count() + 50) / 100;
    if (tenths % 600 == 0 && tenths > 600) return fmt::format("{} min", tenths / 600);
    if (tenths % 10 == 0 || tenths > 100) return fmt::format("{} s", (tenths + 5) / 10);
    return fmt::format("{}.{} s", tenths / 10, tenths % 10);
}

Duration time_until(TimePoint deadline, TimePoint now) {
    return deadline <= now ? Duration::zero() : std::chrono::ceil<Duration>(deadline - now);
}

std::int64_t wall_clock_ms() {
    return std::chrono::floor<Duration>(std::chrono::system_clock::now().time_since_epoch()).count();
}

int poll_timeout(TimePoint deadline) {
    if (deadline == never) return -1;
    return static_cast<int>(std::min<Duration::rep>(time_until(deadline, Clock::now()).count(), INT_MAX));
}

}  // namespace dlaunch
