#pragma once

#include <string>
#include <string_view>

#include "common/os/event_loop.hpp"

namespace dlaunch {

enum class Channel : int { output = 1, errors = 2 };

/// The number by which a LineMerger tells one stream of one rank from all others, and that of dlaunch's own lines.
[[nodiscard]] constexpr int source_of(int rank, Channel channel) {
    return 2 * rank + (channel == Channel::errors ? 1 : 0);
}
inline constexpr int own_source = -1;

/// Where an agent's output goes: to its own standard streams, or over a link to the launcher.
class OutputSink {
public:
    OutputSink() = default;
    virtual ~OutputSink() = default;
    OutputSink(const OutputSink&) = delete;
    OutputSink& operator=(const OutputSink&) = delete;

    /// Takes whole lines, or an unfinished one that has waited long enough. Each line is to get the prefix.
    virtual void write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) = 0;

    /// One of dlaunch's own messages.
    virtual void say(const std::string& text) = 0;

    /// What is being waited for. On a terminal it replaces the one before, and anywhere else a fleeting one is left
    /// out. Empty when the wait is over.
    virtual void show_count(const std::string& text, bool fleeting) = 0;
    /// While this holds, writers should leave the ranks' output in its pipes.
    [[nodiscard]] virtual bool congested(Channel channel) const = 0;

    /// The callback runs whenever congestion may have eased.
    void on_drained(Callback drained) { drained_ = std::move(drained); }

protected:
    void notify_drained() const {
        if (drained_) drained_();
    }

private:
    Callback drained_;
};

}  // namespace dlaunch
