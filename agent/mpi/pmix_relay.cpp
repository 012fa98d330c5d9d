#include "agent/mpi/pmix_relay.hpp"

#include "common/failure.hpp"
#include "common/net/socket.hpp"

namespace dlaunch {
namespace {

/// A client names its world in its first message, which it sends at once.
constexpr std::size_t longest_handshake = 4096;
constexpr Duration handshake_timeout = 30s;

}  // namespace

PmixRelay::PmixRelay(EventLoop& loop, std::string world_name, Callback needed, std::function<void(int)> exhausted)
    : loop_{loop}, world_name_{std::move(world_name)}, needed_{std::move(needed)} {
    UniqueFd socket = listen_on({Address::loopback()});
    if (!socket) throw_errno("listen on 127.0.0.1 of {} for PMIx", this_host());
    port_ = local_address(socket.get()).port;
    listener_.emplace(loop, std::move(socket),
                      Listener::Handlers{.accepted = [this](UniqueFd client) { accept(std::move(client)); },
                                         .exhausted = std::move(exhausted)});
}

void PmixRelay::accept(UniqueFd socket) {
    const auto connection = connections_.emplace(connections_.end(), loop_, std::move(socket));
    connection->deadline.after(handshake_timeout, [this, connection] { connections_.erase(connection); });
    connection->client.start({.data = [this, connection](std::string_view bytes) { return examine(connection, bytes); },
                              .closed = [this, connection](const Transfer&) { connections_.erase(connection); }});
}

std::size_t PmixRelay::examine(Handle connection, std::string_view first_bytes) {
    if (!contains(first_bytes.substr(0, longest_handshake), world_name_)) {
        if (first_bytes.size() >= longest_handshake) connections_.erase(connection);
        return 0;
    }
    connection->deadline.cancel();
    connection->client.pause();
    if (const std::optional<std::uint16_t> server_port = server_port_) {
        connection->deadline.soon([this, connection, port = *server_port] { join(connection, port); });
    } else {
        needed_();
    }
    return 0;
}

void PmixRelay::forward_to(std::uint16_t server_port) {
    server_port_ = server_port;
    for (auto next = connections_.begin(); next != connections_.end();) {
        if (const auto connection = next++; connection->client.paused()) join(connection, server_port);
    }
}

void PmixRelay::join(Handle connection, std::uint16_t server_port) {
    UniqueFd socket = begin_connect({Address::loopback(), server_port});
    if (!socket) {
        connections_.erase(connection);  // MPI_Init fails, and says so.
        return;
    }
    Stream& server = connection->server.emplace(loop_, std::move(socket));
    pass(connection, connection->client, server);
    pass(connection, server, connection->client);
}

void PmixRelay::pass(Handle connection, Stream& from, Stream& to) {
    const auto data = [&from, &to](std::string_view bytes) {
        to.send(bytes);
        if (to.congested()) from.pause();
        return bytes.size();
    };
    const auto closed = [this, connection, &to](const Transfer&) {
        to.flush();
        connections_.erase(connection);
    };
    from.start({.data = data, .closed = closed, .drained = [&to] { to.resume(); }});
}

}  // namespace dlaunch
