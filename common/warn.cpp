#include "common/warn.hpp"

#include <memory>

#include "common/time.hpp"

namespace dlaunch {

Warn throttled(Warn warn) {
    constexpr int lines_a_minute = 10;
    struct Window {
        TimePoint end;
        int lines = 0;
    };
    return [warn = std::move(warn), window = std::make_shared<Window>()](const std::string& line) {
        if (Clock::now() >= window->end) *window = {Clock::now() + 1min};
        if (window->lines == lines_a_minute) return;
        warn(++window->lines == lines_a_minute ? line + " (no more such warnings for a minute)" : line);
    };
}

}  // namespace dlaunch
