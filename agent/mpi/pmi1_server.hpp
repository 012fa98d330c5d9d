#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "agent/mpi/mpi_events.hpp"
#include "agent/mpi/mpi_offer.hpp"

namespace dlaunch {

/// PMI-1, the protocol of MPICH and its kin, for the ranks of one agent. Each line of a rank's gets one reply.
class Pmi1Server {
public:
    /// A line has room for the longest value, or for the text that comes with an abort.
    static constexpr std::size_t longest_line = 64U << 10U;
    static constexpr std::size_t longest_key = 64;
    static constexpr std::size_t longest_value = 1024;
    /// Of keys and values, from one agent's ranks in one attempt.
    static constexpr std::size_t most_put_bytes = 16U << 20U;

    using Reply = std::function<void(int rank, const std::string& line)>;

    /// The handlers must not destroy it.
    Pmi1Server(const MpiWorld& world, Reply reply, MpiEvents events);

    /// Takes a rank's bytes as they come. Returns false if they are not PMI-1; that rank is then to be hung up on.
    [[nodiscard]] bool receive(int rank, std::string_view bytes);

private:
    using Request = std::map<std::string_view, std::string_view>;

    bool handle(int rank, std::string_view line);
    [[nodiscard]] std::string get(Request& request) const;
    [[nodiscard]] std::string put(Request& request);
    void enter_barrier(int rank);
    void leave_barrier(std::string_view pairs);

    std::string store_name_;
    int world_size_;
    int own_ranks_;
    Reply reply_;
    MpiEvents events_;
    std::map<int, std::string> unread_;
    /// The ranks that are in the middle of a request to spawn, which spans lines.
    std::set<int> spawning_;
    std::map<std::string, std::string, std::less<>> values_;
    /// What has been put since the last barrier, as lines of "KEY VALUE".
    std::string unshared_;
    std::size_t put_bytes_ = 0;
    std::set<int> in_barrier_;
};

/// The value of PMI_process_mapping, which covers every rank; empty if it does not fit one.
[[nodiscard]] std::string describe_process_mapping(const std::vector<RankRun>& runs);

/// MPICH 5 names its shared memory after the store, so each world needs its own. Other users can see that name.
[[nodiscard]] std::string name_pmi1_store(const MpiWorld& world);

}  // namespace dlaunch
