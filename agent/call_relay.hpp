#pragma once

// Carries frames between the ranks of a fan-out and the Python that called dlaunch.run, over the launcher's links.
//
//     rank - RankRelay, in its agent - CallerRelay, in the launcher - caller
//
// A relay appends to each request where it came from. The caller ends its reply with the same bytes, and each relay
// removes its own again. A rank has one request under way at a time, which bounds what the relays hold.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "agent/launch_messages.hpp"
#include "common/net/link.hpp"
#include "common/net/listener.hpp"

namespace dlaunch {

/// Takes the caller's place for the ranks of one node. Only the same user is served.
class RankRelay {
public:
    /// Throws a Failure.
    RankRelay(EventLoop& loop, std::function<void(const CallFrame&)> send_request);

    [[nodiscard]] const std::string& socket_name() const { return socket_name_; }
    /// A reply to a rank that has gone is dropped.
    void pass_reply(const CallFrame& reply);

private:
    void accept(UniqueFd socket);

    EventLoop& loop_;
    std::function<void(const CallFrame&)> send_request_;
    std::string socket_name_;
    Listener listener_;
    std::uint64_t last_id_ = 0;
    std::map<std::uint64_t, std::unique_ptr<Link>> ranks_;
};

/// The launcher's one connection to the caller, for all nodes.
class CallerRelay {
public:
    /// Throws a Failure unless a process of this user listens there.
    CallerRelay(EventLoop& loop, const std::string& socket_name,
                std::function<void(std::uint64_t agent, const CallFrame&)> send_reply);

    void pass_request(std::uint64_t agent, const CallFrame& request);

private:
    Link caller_;
};

}  // namespace dlaunch
