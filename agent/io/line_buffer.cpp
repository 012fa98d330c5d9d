#include "agent/io/line_buffer.hpp"

#include <utility>

namespace dlaunch {
namespace {

constexpr std::size_t stdio_block = 4096;
constexpr Duration prompt_delay = 100ms;
constexpr Duration long_line_pause = 1s;
constexpr Duration cut_line_pause = 10s;

}  // namespace

std::string LineBuffer::feed(std::string_view bytes, TimePoint now) {
    const std::size_t whole = bytes.rfind('\n') + 1;  // 0 if there is none.
    std::string ready;
    if (whole > 0) {
        ready = take();
        ready += bytes.substr(0, whole);
    }
    const std::string_view rest = bytes.substr(whole);
    if (rest.empty()) return ready;

    if (unfinished_.empty()) since_ = now;
    unfinished_ += rest;
    if (unfinished_.size() >= longest_line) return ready + take();

    if (bytes.size() % stdio_block == 0) {
        // C's stdio cuts a line wherever its buffer ends, and the rest comes with the next block.
        deadline_ = now + cut_line_pause;
    } else if (unfinished_.size() < stdio_block || rest.find('\r') != std::string_view::npos) {
        // A progress bar never pauses, so this counts from the first byte and not the last.
        deadline_ = since_ + prompt_delay;
    } else {
        deadline_ = now + long_line_pause;
    }
    return ready;
}

std::string LineBuffer::take() {
    deadline_ = never;
    return std::exchange(unfinished_, {});
}

}  // namespace dlaunch
