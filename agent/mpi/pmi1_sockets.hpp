#pragma once

#include <map>

#include "agent/mpi/pmi1_server.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

/// Joins each rank to a Pmi1Server by a socket pair.
class Pmi1Sockets {
public:
    Pmi1Sockets(EventLoop& loop, const MpiWorld& world, MpiEvents events);

    /// Returns the rank's end. Throws a Failure.
    [[nodiscard]] UniqueFd open(int rank);
    /// Reads all that the rank has written so far.
    void drain(int rank);

private:
    struct Socket {
        Socket(EventLoop& loop, UniqueFd own) : descriptor{std::move(own)}, watch{loop, descriptor.get()} {}

        UniqueFd descriptor;
        Watch watch;
    };

    void listen(int rank);
    /// Returns whether there were bytes.
    bool read_once(int rank);
    void reply(int rank, const std::string& line) const;

    EventLoop& loop_;
    Pmi1Server server_;
    std::map<int, Socket> sockets_;
};

}  // namespace dlaunch
