#include "agent/mpi/mpi_service.hpp"

#include <utility>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {

MpiService::MpiService(EventLoop& loop, const MpiOffer& offer, MpiWorld world, const Environment& environment,
                       Duration stall_warning, FenceClient& fences, Handlers handlers)
    : offer_{offer},
      world_{std::move(world)},
      stall_warning_{stall_warning},
      fences_{fences},
      handlers_{std::move(handlers)},
      roll_call_{world_.first_rank, world_.own_ranks},
      late_ranks_{loop} {
    if (offer.pmi1) pmi1_.emplace(loop, world_, events_of("PMI-1"));
    try {
        if (offer.pmix) pmix_.emplace(loop, world_, environment, events_of("PMIx"));
    } catch (const Failure&) {
        // A job that may have no use for it must run on a node without IPv4. Open MPI fails on the dead address.
        if (offer.is_expected) throw;
    }
}

MpiEvents MpiService::events_of(const std::string& protocol) {
    return {.initialized = [this, protocol](int rank) { initialized(protocol, rank); },
            .finalized = [this](int rank) { roll_call_.finalized(rank); },
            .aborted =
                [this](int rank, int code) {
                    // An exit code has eight bits, and an abort is never a success.
                    constexpr unsigned mask = 0xff;
                    const auto low_bits = static_cast<int>(static_cast<unsigned>(code) & mask);
                    fail_rank(rank, low_bits != 0 ? low_bits : 1,
                              fmt::format("{} with code {}", called_mpi_abort, code));
                },
            .fence = [this, protocol](
                         std::string bytes,
                         FenceClient::Done done) { fences_.enter(protocol, std::move(bytes), std::move(done)); },
            .failed =
                [this](const std::string& why) {
                    if (!stopping_) handlers_.failed(why);
                }};
}

void MpiService::introduce(int rank, Environment& environment) const {
    add_mpi_variables(offer_, world_, pmix_ ? pmix_->port() : 0, rank, environment);
}

void MpiService::initialized(const std::string& protocol, int rank) {
    if (protocol == "PMI-1" && handlers_.pmi1_began)
        std::exchange(handlers_.pmi1_began, nullptr)(name_pmi1_store(world_));
    if (stopping_) return;
    if (roll_call_.is_inside(rank) && !std::exchange(has_warned_of_second_init_, true)) {
        handlers_.note(
            fmt::format("warning: rank {} on {} has called MPI_Init again, perhaps in a subprocess, which may hang or "
                        "fail; if each "
                        "process is meant to be alone, add --mpi none",
                        rank, this_host()));
    }
    if (!roll_call_.initialized(rank)) {
        if (protocol == protocol_) return;
        handlers_.failed(
            fmt::format("rank {} on {} starts MPI through {}, and another through {}; give all the same MPI", rank,
                        this_host(), protocol, protocol_));
        return;
    }
    if (protocol_.empty() && protocol == "PMIx" && world_.is_task && world_.first_rank == 0) {
        handlers_.note(
            "warning: Open MPI takes each of these tasks for a node, and so shares no memory between them; start one "
            "task per node, or add --mpi=pmix to srun");
    }
    protocol_ = protocol;
    fences_.announce(protocol);
    check_absent_ranks();
    if (stall_warning_ == Duration::zero()) return;
    late_ranks_.after(stall_warning_, [this] {
        if (const std::vector<int> late = roll_call_.absent(); !late.empty())
            handlers_.note(late_for_mpi_init(fmt::format("{} on {}", name_ranks(late), this_host()), stall_warning_));
    });
}

void MpiService::drain(int rank) {
    if (pmi1_) pmi1_->drain(rank);
}

bool MpiService::rank_exited(int rank, bool succeeded) {
    if (succeeded && roll_call_.exited(rank)) fail_rank(rank, 1, "exited without calling MPI_Finalize");
    check_absent_ranks();
    if (succeeded && rank == 0 && world_.size > 1 && world_.links_mpi && !has_begun()) {
        handlers_.note(
            fmt::format("warning: the program is linked with MPI, but has not asked dlaunch for its peers. If it "
                        "called MPI_Init, each "
                        "rank was a world of one; {}",
                        offer_.pmi1 && offer_.pmix ? "start one dlaunch per rank with that MPI's own launcher"
                                                   : "leave out --mpi"));
    }
    return failed_.contains(rank);
}

void MpiService::check_absent_ranks() {
    while (const auto rank = roll_call_.take_one_that_left()) fail_rank(*rank, 1, std::string{left_before_mpi_init});
}

void MpiService::fail_rank(int rank, int exit_code, std::string how) {
    if (!stopping_ && failed_.insert(rank).second) handlers_.rank_failed(rank, exit_code, std::move(how));
}

void MpiService::stop() {
    stopping_ = true;
    late_ranks_.cancel();
}

}  // namespace dlaunch
