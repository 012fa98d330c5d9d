#pragma once

#include <string>
#include <string_view>

#include "common/os/event_loop.hpp"

namespace dlaunch {

enum class Channel : int { output = 1, errors = 2 };

/// Where an agent's output goes: to its own standard streams, or over a link to the launcher.
class Outlet {
public:
    Outlet() = default;
    virtual ~Outlet() = default;
    Outlet(const Outlet&) = delete;
    Outlet& operator=(const Outlet&) = delete;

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
    void on_relief(Callback relieved) { relieved_ = std::move(relieved); }

protected:
    void relieve() const {
        if (relieved_) relieved_();
    }

private:
    Callback relieved_;
};

}  // namespace dlaunch
