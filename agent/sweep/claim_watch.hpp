#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "agent/sweep/claim.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

/// Waits for the end of a claim.
class ClaimWatch {
public:
    /// For what raises no event: a claim that turns out smaller, or one whose socket takes no more waiters.
    static constexpr Duration usual_look = 3s;

    explicit ClaimWatch(EventLoop& loop) : loop_{loop}, timer_{loop} {}

    /// Calls back once: when one of these ends, and after `look_again` at the latest.
    void wait(const std::vector<Claim>& claims, Duration look_again, Callback changed);
    /// Closes what it keeps between waits.
    void finish() { connections_.clear(); }

private:
    struct Connection {
        Connection(EventLoop& loop, UniqueFd connected) : socket{std::move(connected)}, watch{loop, socket.get()} {}

        UniqueFd socket;
        Watch watch;
    };

    void wake();

    EventLoop& loop_;
    Timer timer_;
    Callback changed_;
    /// By the socket's name. Each is kept, since even a closed one has a place in that socket's backlog.
    std::map<std::string, std::unique_ptr<Connection>> connections_;
};

}  // namespace dlaunch
