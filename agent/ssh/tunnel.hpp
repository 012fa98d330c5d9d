#pragma once

#include <map>

#include "agent/ssh/session_messages.hpp"
#include "common/net/stream.hpp"

namespace dlaunch {

/// One end of several connections that share an ssh session. Each has a window of its own, so output that nobody
/// reads does not hold up a heartbeat.
///
/// ssh's own forwarding would need a port on the node, open to its other users, and many sites forbid it.
class Tunnel {
public:
    static constexpr std::uint32_t window_bytes = 256U << 10U;

    /// `send` takes what is meant for the other end.
    Tunnel(EventLoop& loop, std::function<void(const SessionMessage&)> send) : loop_{loop}, send_{std::move(send)} {}

    /// Returns the socket whose bytes travel on this channel. Throws a Failure.
    [[nodiscard]] UniqueFd attach(ChannelId id);
    /// Ignores what is not about an open channel.
    void receive(const SessionMessage& message);
    /// Closes every channel, and tells the other end.
    void close_all();

private:
    struct Connection {
        Connection(EventLoop& loop, UniqueFd socket) : stream{loop, std::move(socket)} {}
        Stream stream;
        /// How much more the other end will take.
        std::uint32_t credit = window_bytes;
        /// How much has come from there since it was last given credit.
        std::uint32_t owed = 0;
        /// The other end has closed, and the rest of its bytes are being passed on.
        bool draining = false;
    };

    std::size_t pass_on(ChannelId id, std::string_view bytes);
    /// Gives credit or finishes closing, if the socket has taken all that came for it.
    void settle(ChannelId id);
    void close(ChannelId id);

    EventLoop& loop_;
    std::function<void(const SessionMessage&)> send_;
    std::map<ChannelId, Connection> channels_;
};

}  // namespace dlaunch
