#include "agent/rank_processes.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "agent/children.hpp"
#include "common/exec.hpp"

namespace dlaunch {
namespace {

/// For the `tee` of a wrapper script to pass on the last lines and end by itself.
constexpr Duration leftover_settling = 1s;
/// Enough for a helper such as Python's resource tracker to tidy /dev/shm.
constexpr Duration leftover_grace = 2s;
/// A process that survives SIGKILL this long is stuck in the kernel, usually in a driver or on NFS.
constexpr Duration kill_patience = 5s;

}  // namespace

void RankProcesses::spawn(SpawnRank& order, const UniqueFd& output, const UniqueFd& errors) {
    active_ = true;
    const UniqueFd nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
    if (!output || !errors || !nothing) {
        reports_.emplace_back(SpawnFailed{EMFILE});
        return;
    }
    const pid_t pid =
        dlaunch::spawn({.path = std::move(order.path),
                        .words = std::move(order.words),
                        .environment = std::move(order.environment),
                        .streams = {order.inherit_input ? STDIN_FILENO : nothing.get(), output.get(), errors.get()},
                        .directory = std::move(order.directory),
                        .umask = order.umask,
                        .descriptor_limit = descriptor_limit_,
                        .cpus = std::move(order.cpus),
                        // The last resort, for when the agent and the keeper are killed together.
                        .orphan_signal = SIGKILL});
    if (pid < 0) {
        reports_.emplace_back(SpawnFailed{errno});
        return;
    }
    ranks_[pid] = {order.rank};
}

void RankProcesses::stop(int signal, Duration grace, bool send, TimePoint now) {
    if (!active_) return;
    reap();  // Those that have died already did so of their own accord.
    kill_at_ = std::min(kill_at_, signal == SIGKILL ? now : now + grace);
    if (!stop_signals_.insert(signal).second) return;
    for (auto& [pid, rank] : ranks_) {
        rank.signalled = true;
        signalled_groups_.insert(::getpgid(pid));
        if (!send) continue;
        signal_child_and_group(pid, signal);
        signal_child_and_group(pid, SIGCONT);  // A stopped process handles nothing.
    }
}

void RankProcesses::nudge(int signal) {
    for (const auto& [pid, rank] : ranks_) ::kill(pid, signal);
}

void RankProcesses::reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
        leftovers_.erase(pid);
        const auto entry = ranks_.extract(pid);
        if (!entry) continue;
        const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        reports_.emplace_back(
            RankExited{.rank = entry.mapped().number,
                       .pid = pid,
                       .exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                       .signal = signal,
                       .provoked = entry.mapped().signalled && (signal == 0 || stop_signals_.contains(signal))});
    }
}

void RankProcesses::advance_to(TimePoint now) {
    reap();
    if (!active_) return;
    if (now >= kill_at_) {
        stop(SIGKILL, {}, true, now);
        give_up_at_ = std::min(give_up_at_, now + kill_patience);
    }
    const bool killing = give_up_at_ != never;
    if (!killing && !(all_spawned_ && ranks_.empty())) return;

    const std::vector<pid_t> children = list_children();
    if (all_spawned_ && ((children.empty() && ranks_.empty()) || now >= give_up_at_)) {
        clear(children);
        return;
    }
    for (const pid_t child : children) {
        if (killing) {
            signal_child_and_group(child, SIGKILL);
        } else {
            dismiss_leftover(child, now);
        }
    }
}

RankProcesses::Leftover RankProcesses::sentence(pid_t child, TimePoint now) {
    if (signalled_groups_.empty()) {
        // This limit also bounds a chain of processes that keep forking.
        kill_at_ = std::min(kill_at_, now + leftover_settling + leftover_grace);
        return {.term_at = now + leftover_settling};
    }
    // A wrapper script dies at once while the program under it saves a checkpoint: that keeps its full grace.
    if (!signalled_groups_.contains(::getpgid(child))) {
        return {.term_at = now, .kill_at = process_ignores(child, SIGTERM) ? now + leftover_grace : never};
    }
    // A script's background jobs ignore SIGINT.
    const auto heeded = [&](int signal) { return signal == SIGTERM || !process_ignores(child, signal); };
    return {.term_at = std::ranges::any_of(stop_signals_, heeded) ? never : now};
}

void RankProcesses::dismiss_leftover(pid_t child, TimePoint now) {
    if (!leftovers_.contains(child)) leftovers_[child] = sentence(child, now);
    Leftover& leftover = leftovers_.at(child);
    if (now >= leftover.term_at) {
        leftover.term_at = never;
        ::kill(child, SIGTERM);
        ::kill(child, SIGCONT);
    }
    if (now >= leftover.kill_at) {
        leftover.kill_at = never;
        signal_child_and_group(child, SIGKILL);
    }
}

void RankProcesses::clear(std::vector<int> unkillable) {
    std::vector<KeeperMessage> reports = take_reports();
    reports.emplace_back(Cleared{std::move(unkillable)});
    *this = RankProcesses{descriptor_limit_};
    reports_ = std::move(reports);
}

TimePoint RankProcesses::next_deadline() const {
    if (give_up_at_ != never) return give_up_at_;
    TimePoint deadline = kill_at_;
    for (const auto& [child, leftover] : leftovers_)
        deadline = std::min({deadline, leftover.term_at, leftover.kill_at});
    return deadline;
}

std::vector<KeeperMessage> RankProcesses::take_reports() { return std::exchange(reports_, {}); }

}  // namespace dlaunch
