#pragma once

#include <optional>
#include <set>

#include "agent/mpi/mpi_roll_call.hpp"
#include "agent/mpi/pmi1_sockets.hpp"
#include "agent/mpi/pmix_service.hpp"
#include "agent/rendezvous/fence_client.hpp"

namespace dlaunch {

/// Answers MPI_Init for this agent's ranks in one attempt, and notices those that break MPI's rules.
class MpiService {
public:
    /// None of them may destroy it.
    struct Handlers {
        /// The rank has failed, whatever its process exits with. `how` follows its name.
        std::function<void(int rank, int exit_code, std::string how)> rank_failed;
        /// The ranks cannot be served.
        std::function<void(const std::string&)> failed;
        std::function<void(const std::string&)> note;
        /// Once, before the first rank that asks through PMI-1 gets its answer.
        std::function<void(const std::string& store_name)> pmi1_began;
    };

    /// `environment` is what the ranks inherit. It and `fences` must outlive this. Throws a Failure.
    MpiService(EventLoop& loop, const MpiOffer& offer, MpiWorld world, const Environment& environment,
               Duration stall_warning, FenceClient& fences, Handlers handlers);

    /// Adds a rank's variables.
    void introduce(int rank, Environment& environment) const;
    /// Returns the rank's socket for PMI-1, if it is to have one. Throws a Failure.
    [[nodiscard]] UniqueFd open_socket(int rank) { return pmi1_ ? pmi1_->open(rank) : UniqueFd{}; }

    /// For a rank that has exited: hears all that it has said, which may be an abort.
    void drain(int rank);
    /// Notes that a rank has exited by itself. Returns whether it has been reported as failed, now or before.
    [[nodiscard]] bool rank_exited(int rank, bool succeeded);
    /// The ranks are being stopped, so nothing that they do from now on is a fault.
    void stop();
    /// For when no rank is left. Returns false if there is nothing to wait for; otherwise it calls back.
    [[nodiscard]] bool end(Callback done) { return pmix_ && pmix_->end(std::move(done)); }
    /// Whether some rank here has called MPI_Init.
    [[nodiscard]] bool has_begun() const { return !protocol_.empty(); }

private:
    [[nodiscard]] MpiEvents events_of(const std::string& protocol);
    void initialized(const std::string& protocol, int rank);
    void fail_rank(int rank, int exit_code, std::string how);
    void check_absent_ranks();

    MpiOffer offer_;
    MpiWorld world_;
    Duration stall_warning_;
    FenceClient& fences_;
    Handlers handlers_;
    MpiRollCall roll_call_;
    /// That of the latest world.
    std::string protocol_;
    std::set<int> failed_;
    bool stopping_ = false;
    bool has_warned_of_second_init_ = false;
    Timer late_ranks_;
    std::optional<Pmi1Sockets> pmi1_;
    std::optional<PmixService> pmix_;
};

}  // namespace dlaunch
