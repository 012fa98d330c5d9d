#include "launcher/ctl/attach_command.hpp"

#include <algorithm>

#include "agent/rendezvous/control_port.hpp"
#include "common/failure.hpp"
#include "launcher/ctl/attached_terminal.hpp"
#include "launcher/ctl/job_choice.hpp"

namespace dlaunch {
namespace {

struct AttachTarget {
    RankState rank;
    /// The processes on this machine that may have a way to it.
    std::vector<int> pids;
    /// Where dlaunchctl must run if none has.
    std::string other_host;
};

AttachTarget find_attach_target(const AttachCommand& command) {
    LiveJob job = choose_job_here(command.job);
    refuse_whole_job(job, "attach");
    const RankStatus status = job.ask({.depth = Depth::states});
    const JobSummary& summary = job.summary();
    if (summary.detached_on.empty()) {
        throw Failure{
            no_such_job,
            fmt::format("{} was not started with --detach; in the foreground, --stdin-rank gives a rank the terminal",
                        job.title())};
    }
    if (status.ranks.empty())
        throw Failure{no_such_job, fmt::format("no rank of {} is running; its state: {}", job.title(),
                                               printable(status.state, 1000))};

    const auto waiting = std::ranges::find_if(status.ranks, &RankState::waits_for_input);
    const int number = command.rank.value_or(waiting != status.ranks.end() ? waiting->rank : 0);
    const auto rank = std::ranges::find(status.ranks, number, &RankState::rank);
    if (rank == status.ranks.end())
        reject_input("{} has no rank {}; it has {}, from 0", job.title(), number,
                     count_of(std::ssize(status.ranks), "rank"));
    if (rank->life == RankState::Life::exited) {
        throw Failure{no_such_job,
                      fmt::format("rank {0} of {1} has exited; `dlaunchctl logs --rank {0}` shows its output", number,
                                  job.title())};
    }
    // A launcher reaches every rank, and a peer only its own.
    return {*rank, job.pids(), summary.detached_on != this_host() ? summary.detached_on : rank->host};
}

}  // namespace

void attach_to_rank(const AttachCommand& command) {
    const AttachTarget target = find_attach_target(command);
    std::vector<ControlConnection> connections = connect_to_own_jobs();
    std::erase_if(connections,
                  [&](const ControlConnection& one) { return std::ranges::count(target.pids, one.pid) == 0; });
    std::ranges::partition(connections, [](const ControlConnection& one) { return one.role == "launcher"; });
    if (!connections.empty() && connections.front().role == "launcher") connections.resize(1);
    for (ControlConnection& connection : connections) {
        if (run_attached_terminal(std::move(connection.socket), target.rank)) return;
    }
    if (target.other_host == this_host())
        throw Failure{no_such_job,
                      fmt::format("rank {} has no terminal just now; see `dlaunchctl logs`", target.rank.rank)};
    throw Failure{no_such_job,
                  fmt::format("only the dlaunch on {} has a way to rank {}; run this there, as with ssh -t",
                              printable(target.other_host), target.rank.rank)};
}

}  // namespace dlaunch
