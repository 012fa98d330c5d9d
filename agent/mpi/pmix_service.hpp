#pragma once

#include "agent/mpi/mpi_events.hpp"
#include "agent/mpi/mpi_offer.hpp"
#include "agent/mpi/pmix_messages.hpp"
#include "agent/mpi/pmix_relay.hpp"
#include "common/net/link.hpp"
#include "common/os/child_process.hpp"

namespace dlaunch {

/// The agent's side of PMIx, which is Open MPI's protocol. It starts the server when the first rank calls.
class PmixService {
public:
    /// `environment` is the ranks', and must outlive this. The handlers must not destroy it. Throws a Failure.
    PmixService(EventLoop& loop, MpiWorld world, const Environment& environment, MpiEvents events);

    [[nodiscard]] std::uint16_t port() const { return relay_.port(); }
    /// Returns false if there is no server to wait for. Otherwise it calls back once that has cleaned up.
    [[nodiscard]] bool end(Callback done);

private:
    enum class State { unneeded, starting, serving, ending, ended };

    void start_server();
    void hear(PmixMessage message);
    void pass_on(PmixCall call);
    void read_errors();
    void fail(const std::string& why);

    EventLoop& loop_;
    MpiWorld world_;
    const Environment& environment_;
    MpiEvents events_;
    State state_ = State::unneeded;
    PmixRelay relay_;
    std::unique_ptr<ChildProcess> server_;
    std::unique_ptr<Watch> errors_watch_;
    std::string errors_;
    std::unique_ptr<Link> link_;
    Timer deadline_;
    Callback ended_;
};

/// Throws a Failure if the nodes are too uneven to list.
[[nodiscard]] PmixJob describe_pmix_job(const MpiWorld& world);

}  // namespace dlaunch
