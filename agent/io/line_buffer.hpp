#pragma once

#include <string>
#include <string_view>

#include "common/time.hpp"

namespace dlaunch {

/// Holds back the unfinished last line of one stream, until it is finished or evidently meant to stay so.
class LineBuffer {
public:
    /// A longer line is passed on in pieces.
    static constexpr std::size_t longest_line = 4U << 20U;

    /// Takes what one read returned, and gives back what may be passed on now.
    [[nodiscard]] std::string feed(std::string_view bytes, TimePoint now);

    /// When to `take` the unfinished line, if nothing has finished it by then.
    [[nodiscard]] TimePoint deadline() const { return deadline_; }
    [[nodiscard]] std::string take();

private:
    std::string unfinished_;
    TimePoint since_;
    TimePoint deadline_ = never;
};

}  // namespace dlaunch
