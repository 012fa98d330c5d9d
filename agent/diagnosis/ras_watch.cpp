#include "agent/diagnosis/ras_watch.hpp"

#include <unistd.h>

#include <utility>

#include "agent/diagnosis/process_view.hpp"

namespace dlaunch {

std::vector<pid_t> RasAccess::list_processes(const LocalRankMap& ranks) const {
    // All that descends from the starter of a node's tasks, such as slurmstepd, is one job.
    if (has_siblings && ::getppid() > 1) return family_of(::getppid());
    std::vector<pid_t> processes;
    for (const auto& [number, rank] : ranks) {
        if (rank.pid == 0 || rank.exit) continue;
        const std::vector<pid_t> family = family_of(rank.pid);
        processes.insert(processes.end(), family.begin(), family.end());
    }
    return processes;
}

void RasWatch::set_wanted(bool wanted) {
    if (std::exchange(is_wanted_, wanted) == wanted) return;
    if (wanted) {
        poll();
        return;
    }
    next_poll_.cancel();
    polling_.cancel();
    access_.reader->forget();
}

void RasWatch::poll() {
    polling_.start([access = access_, ranks = ranks_] { return access.reader->poll(access.list_processes(ranks)); },
                   [this](Duration pause) { next_poll_.after(pause, [this] { poll(); }); });
}

}  // namespace dlaunch
