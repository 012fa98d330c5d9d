#include "agent/mpi/pmix_service.hpp"

#include <sys/socket.h>

#include <utility>

#include "agent/mpi/pmix_library.hpp"
#include "agent/mpi/pmix_server.hpp"
#include "agent/plan/mpi_programs.hpp"
#include "common/failure.hpp"
#include "common/overloaded.hpp"

namespace dlaunch {
namespace {

/// A client gives up on its server after about 40 s.
constexpr Duration server_start_timeout = 30s;
constexpr Duration server_end_timeout = 5s;

}  // namespace

PmixJob describe_pmix_job(const MpiWorld& world) {
    // A server takes the ranks of its node for its own clients, so each task must be a node.
    const std::vector<RankRun> runs = world.is_task ? std::vector{RankRun{0, world.size, 1}} : world.runs;
    std::vector<std::string> names;
    std::vector<std::string> ranks;
    int first = 0;
    for (const RankRun& run : runs) {
        for (int node = 0; node < run.nodes && first < world.size; ++node, first += run.ranks_each) {
            // An agent is not told the other hosts' names, and only its own must be right.
            names.push_back(first == world.first_rank ? this_host() : fmt::format("dlaunch-node-{}", names.size()));
            ranks.push_back(fmt::format("{}-{}", first, first + run.ranks_each - 1));
        }
    }
    if (first != world.size) {
        throw Failure{exit_code::cannot_run,
                      "the number of ranks changes too often from one node to the next to be told to Open MPI; list "
                      "hosts of one size together"};
    }
    return {.name = world.name,
            .size = world.size,
            .first_rank = world.first_rank,
            .own_ranks = world.own_ranks,
            .node_map = fmt::format("pmix[{}]", join(names, ",")),
            .rank_map = fmt::format("pmix[{}]", join(ranks, ";")),
            .folder = world.folder};
}

PmixService::PmixService(EventLoop& loop, MpiWorld world, const Environment& environment, MpiEvents events)
    : loop_{loop},
      world_{std::move(world)},
      environment_{environment},
      events_{std::move(events)},
      relay_{loop, world_.name, [this] { start_server(); },
             [this](int error) {
                 fail(fmt::format("cannot take the ranks' connections for PMIx on {}: {}; raise `ulimit -Hn` there",
                                  this_host(), error_text(error)));
             }},
      deadline_{loop} {}

void PmixService::start_server() {
    if (state_ != State::unneeded) return;
    state_ = State::starting;
    // The library's own libraries may be where --setup or the user has put them.
    Environment environment = environment_;
    forget_mpi_identity(environment);
    // The only way of keeping data that clients of every version have.
    environment["PMIX_MCA_gds"] = "hash";
    try {
        const PmixJob job = describe_pmix_job(world_);
        auto [own, theirs] = make_socket_pair();
        // It is not tied to this process, since it must clean up if this one is killed.
        server_ = std::make_unique<ChildProcess>(
            ChildProcess::Options{.words = {"/proc/self/exe", std::string{pmix_server_flag}},
                                  .environment = std::move(environment),
                                  .tied = false,
                                  .conversation = theirs.get()});
        errors_watch_ = std::make_unique<Watch>(loop_, server_->output());
        link_ = std::make_unique<Link>(loop_, std::move(own));
        link_->send(encode_pmix(job));
    } catch (const Failure& failure) {
        fail(failure.what());
        return;
    }
    read_errors();
    const auto frame = [this](std::string_view body) {
        if (auto message = decode_pmix(body)) hear(std::move(*message));
    };
    const auto closed = [this](const Transfer&) {
        server_->read_output(errors_);
        fail(fmt::format("the PMIx server on {} has died{}{}; {}", this_host(), errors_.empty() ? "" : ": ",
                         printable(trim(errors_), 600), pmix_advice));
    };
    link_->start(2 * most_fence_bytes, {.frame = frame, .closed = closed});
    deadline_.after(server_start_timeout, [this] {
        fail(fmt::format("libpmix on {} has not started in {}; look for a file system that hangs there", this_host(),
                         describe(server_start_timeout)));
    });
}

void PmixService::read_errors() {
    errors_watch_->when_readable([this] {
        if (server_->read_output(errors_)) read_errors();
    });
}

void PmixService::hear(PmixMessage message) {
    if (state_ != State::starting && state_ != State::serving) return;
    std::visit(Overloaded{[&](const PmixListens& server) {
                              state_ = State::serving;
                              deadline_.cancel();
                              relay_.forward_to(server.port);
                          },
                          [&](const PmixFailed& failure) { fail(failure.why); },
                          [&](PmixCall& call) { pass_on(std::move(call)); }, [](const auto&) {}},
               message);
}

void PmixService::pass_on(PmixCall call) {
    const auto answer = [this, id = call.id](std::string bytes) {
        link_->send(encode_pmix(PmixAnswer{id, std::move(bytes)}));
    };
    if (call.kind == PmixCall::Kind::fence) {
        events_.fence(std::move(call.bytes), answer);
        return;
    }
    if (call.rank < world_.first_rank || call.rank >= world_.first_rank + world_.own_ranks) return;
    if (call.kind == PmixCall::Kind::aborted) {
        // Unanswered, the rank stays until it is stopped with the others, and none of them fails for the loss of it.
        events_.aborted(call.rank, call.code);
        return;
    }
    (call.kind == PmixCall::Kind::connected ? events_.initialized : events_.finalized)(call.rank);
    answer({});
}

void PmixService::fail(const std::string& why) {
    deadline_.cancel();
    const State before = std::exchange(state_, State::ended);
    if (before == State::ending) {
        deadline_.soon(std::move(ended_));
    } else if (before != State::ended) {
        events_.failed(why);
    }
}

bool PmixService::end(Callback done) {
    if (state_ != State::serving) return false;
    state_ = State::ending;
    ended_ = std::move(done);
    ::shutdown(link_->stream().socket(), SHUT_WR);
    deadline_.after(server_end_timeout, [this] { fail({}); });
    return true;
}

}  // namespace dlaunch
