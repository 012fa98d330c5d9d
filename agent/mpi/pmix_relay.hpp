#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>

#include "common/net/listener.hpp"
#include "common/net/stream.hpp"

namespace dlaunch {

/// Stands in front of the PMIx server, so that a job without MPI never starts one. It listens on loopback, and passes
/// on each connection that begins with the world's name.
class PmixRelay {
public:
    /// `needed` is called at each such connection while there is no server. `exhausted` gets the errno if one cannot be
    /// accepted. Throws a Failure.
    PmixRelay(EventLoop& loop, std::string world_name, Callback needed, std::function<void(int)> exhausted);

    [[nodiscard]] std::uint16_t port() const { return port_; }
    void forward_to(std::uint16_t server_port);

private:
    struct Connection {
        Connection(EventLoop& loop, UniqueFd socket) : client{loop, std::move(socket)}, deadline{loop} {}

        Stream client;
        std::optional<Stream> server;
        Timer deadline;
    };
    using Handle = std::list<Connection>::iterator;

    void accept(UniqueFd socket);
    std::size_t examine(Handle connection, std::string_view first_bytes);
    void join(Handle connection, std::uint16_t server_port);
    void pass(Handle connection, Stream& from, Stream& to);

    EventLoop& loop_;
    std::string world_name_;
    Callback needed_;
    std::uint16_t port_ = 0;
    std::optional<std::uint16_t> server_port_;
    std::list<Connection> connections_;
    std::optional<Listener> listener_;
};

}  // namespace dlaunch
