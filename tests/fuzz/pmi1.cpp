// What two ranks write to their sockets for PMI-1, in pieces of any size.

#include "agent/mpi/mpi_roll_call.hpp"
#include "agent/mpi/pmi1_server.hpp"
#include "common/text.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {

void fuzz(std::string_view input) {
    const std::size_t piece_bytes = take_byte(input) + 1;
    MpiRollCall roll_call{2, 2};
    bool has_complained = false;
    const auto reply = [](int rank, const std::string& line) {
        expect(rank == 2 || rank == 3, "a reply goes to a rank of this node");
        expect(line.starts_with("cmd=") && line.find('\n') == line.size() - 1, "a reply is one line");
        expect(line.size() < Pmi1Server::longest_value + 100, "a reply is no longer than its value needs");
    };
    Pmi1Server server{{.size = 4, .first_rank = 2, .own_ranks = 2, .runs = {{0, 2, 2}}},
                      reply,
                      {.initialized = [&](int rank) { static_cast<void>(roll_call.initialized(rank)); },
                       .finalized = [&](int rank) { roll_call.finalized(rank); },
                       .aborted = [](int /*rank*/, int /*code*/) {},
                       .fence = [](const std::string& bytes, const auto& done) { done(bytes + bytes); },
                       .failed =
                           [&](const std::string& why) {
                               has_complained = true;
                               expect(why.find_first_of("\n\x1b") == std::string::npos, "an error is printable");
                           }}};
    // A bar passes the turn to the other rank.
    int rank = 2;
    for (const std::string& turn : split(input, '|')) {
        for (std::size_t offset = 0; offset < turn.size(); offset += piece_bytes) {
            if (server.receive(rank, std::string_view{turn}.substr(offset, piece_bytes))) continue;
            expect(has_complained, "no rank is hung up on in silence");
            return;
        }
        expect(roll_call.absent().size() < 2, "a rank that waits is not absent");
        rank = 5 - rank;
    }
}

}  // namespace dlaunch
