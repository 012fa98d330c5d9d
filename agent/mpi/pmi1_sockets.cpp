#include "agent/mpi/pmi1_sockets.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace dlaunch {

Pmi1Sockets::Pmi1Sockets(EventLoop& loop, const MpiWorld& world, MpiEvents events)
    : loop_{loop},
      server_{world, [this](int rank, const std::string& line) { reply(rank, line); }, std::move(events)} {}

UniqueFd Pmi1Sockets::open(int rank) {
    auto [own, theirs] = make_socket_pair();
    sockets_.try_emplace(rank, loop_, std::move(own));
    listen(rank);
    return std::move(theirs);
}

void Pmi1Sockets::listen(int rank) {
    const auto found = sockets_.find(rank);
    if (found == sockets_.end()) return;
    found->second.watch.when_readable([this, rank] {
        read_once(rank);
        listen(rank);
    });
}

void Pmi1Sockets::drain(int rank) {
    // A process that it has left behind could write for ever.
    constexpr int most_reads = 32;
    for (int reads = 0; reads < most_reads && sockets_.contains(rank) && read_once(rank); ++reads) {
    }
}

bool Pmi1Sockets::read_once(int rank) {
    std::array<char, 4096> chunk;  // NOLINT(*-member-init): filled by recv.
    const ssize_t got = ::recv(sockets_.at(rank).descriptor.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (got > 0 && server_.receive(rank, {chunk.data(), static_cast<std::size_t>(got)})) return true;
    sockets_.erase(rank);
    return false;
}

void Pmi1Sockets::reply(int rank, const std::string& line) const {
    const auto found = sockets_.find(rank);
    if (found == sockets_.end()) return;
    // A client reads each reply before it asks again, so only one that has gone wrong can fill its socket.
    const int socket = found->second.descriptor.get();
    if (::send(socket, line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL) != std::ssize(line))
        ::shutdown(socket, SHUT_WR);
}

}  // namespace dlaunch
