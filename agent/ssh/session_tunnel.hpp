#pragma once

#include "agent/ssh/tunnel.hpp"

namespace dlaunch {

/// The ssh session's standard input and output, once a tunnel has taken them over. An agent that was cut off begins
/// anew with another event loop, and goes on with these.
struct SessionStreams {
    UniqueFd input;
    UniqueFd output;
    /// The start of a frame.
    std::string received;
    std::string unsent;
    ChannelId last_channel = 0;
    bool ended = false;
};

/// An agent's way to a launcher that it cannot connect to: back through the ssh session that started it.
class SessionTunnel {
public:
    /// Throws a Failure.
    SessionTunnel(EventLoop& loop, SessionStreams& streams);
    ~SessionTunnel() { tunnel_.close_all(); }
    SessionTunnel(const SessionTunnel&) = delete;
    SessionTunnel& operator=(const SessionTunnel&) = delete;

    /// A socket that is connected to the launcher's port. Once the session has ended it is empty, and errno is
    /// ECONNREFUSED.
    [[nodiscard]] UniqueFd connect();

private:
    void read();
    void send(const SessionMessage& message);
    void write();
    void end();

    SessionStreams& streams_;
    Watch readable_;
    Watch writable_;
    Tunnel tunnel_;
};

}  // namespace dlaunch
