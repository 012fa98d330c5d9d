#include "agent/process/rank_processes.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <tuple>
#include <utility>

#include "agent/evidence/process_status.hpp"
#include "agent/process/wrapped_programs.hpp"
#include "common/os/exec.hpp"
#include "common/suspension_watch.hpp"

namespace dlaunch {
namespace {

/// For the `tee` of a wrapper script to pass on the last lines and end by itself.
constexpr Duration leftover_settling = 1s;
/// Enough for a helper such as Python's resource tracker to tidy /dev/shm.
constexpr Duration leftover_grace = 2s;
/// A process that survives SIGKILL this long is stuck in the kernel, usually in a driver or on NFS.
constexpr Duration kill_timeout = 5s;
/// A process that was forked while its parent was being killed raises no event.
constexpr Duration kill_interval = 100ms;
/// Freeing a large model, and exit handlers that upload logs, take some seconds.
constexpr Duration longest_deferral = 10s;

/// Whether a signal that a scheduler sent to the whole job has reached this process. A keeper shares the job's session
/// only with a scheduler that goes by it, and so reaches no other.
bool scheduler_reaches(pid_t pid) {
    const pid_t session = ::getsid(0);
    return session == ::getpid() || ::getsid(pid) == session;
}

}  // namespace

void RankProcesses::spawn(SpawnRank& order, const Streams& streams, bool leased) {
    const bool is_rank = order.rank >= 0;
    active_ |= is_rank;
    if (!leased || (is_rank && killing())) return;
    // A shell script may use any number below 10 for a file of its own, and the shell takes the next few.
    constexpr int lowest_pmi_descriptor = 16;
    const UniqueFd pmi{streams[3] ? ::fcntl(streams[3].get(), F_DUPFD_CLOEXEC, lowest_pmi_descriptor) : -1};
    if (!streams[2] || (order.has_pmi_socket && !pmi)) {
        reports_.emplace_back(SpawnFailed{EMFILE});
        return;
    }
    if (pmi) order.environment.push_back("PMI_FD=" + std::to_string(pmi.get()));
    bool failed = false;
    std::string wrapper = order.wrapped ? std::filesystem::path{order.path}.filename() : "";
    const pid_t pid = dlaunch::spawn({.path = order.path,
                                      .words = std::move(order.words),
                                      .environment = std::move(order.environment),
                                      .streams = {streams[0].get(), streams[1].get(), streams[2].get()},
                                      .directory = std::move(order.directory),
                                      .umask = order.umask,
                                      .descriptor_limit = descriptor_limit_,
                                      .cpus = std::move(order.cpus),
                                      // The last resort, for when the agent and the keeper are killed together.
                                      .orphan_signal = SIGKILL,
                                      .inspector = agent_,
                                      .failed = &failed,
                                      .subreaper = order.rank == setup_rank,
                                      .inherited = pmi.get(),
                                      .ignored_signals = std::move(order.ignored_signals)});
    if (pid < 0) {
        reports_.emplace_back(SpawnFailed{errno});
        return;
    }
    if (!is_rank) {
        (order.rank == setup_rank ? setup_shell_ : template_) = pid;
        return;
    }
    ranks_[pid] = {order.rank, pid, std::move(wrapper), std::move(order.path)};
    reports_.emplace_back(RankStarted{order.rank, pid, failed});
}

void RankProcesses::adopt(const AdoptRank& order, const UniqueFd& gate, bool leased) {
    active_ = true;
    if (!leased || killing()) return;
    siginfo_t child{};
    if (!gate || ::waitid(P_PID, static_cast<id_t>(order.pid), &child, WEXITED | WNOHANG | WNOWAIT) != 0) {
        reports_.emplace_back(SpawnFailed{gate ? errno : EMFILE});
        return;
    }
    ranks_[order.pid] = {order.rank, order.pid};
    reports_.emplace_back(RankStarted{order.rank, order.pid});
    write_all(gate.get(), "g");
}

void RankProcesses::kill_template() const {
    if (template_ != 0) signal_child_and_group(template_, SIGKILL);
}

void RankProcesses::defer_stop(const std::vector<int>& ranks) {
    if (!stop_signals_.empty()) return;
    const std::set<int> deferred{ranks.begin(), ranks.end()};
    for (auto& [pid, rank] : ranks_) rank.deferred = deferred.contains(rank.number);
}

void RankProcesses::stop(int signal, Duration grace, bool send, TimePoint now) {
    if (!active_) return;
    reap();  // Those that have died already did so of their own accord.
    // A wrapper's death can bring the daemon's order before the scheduler has got as far as this process.
    const bool is_news = stop_signals_.empty() || (signalled_nothing() && !stop_signals_.contains(SIGKILL));
    if (!send && signal == SIGTERM && is_news) note_schedulers_term();
    kill_at_ = std::min(kill_at_, signal == SIGKILL ? now : now + grace);
    if (!stop_signals_.insert(signal).second) return;
    for (auto& [pid, rank] : ranks_) {
        if (rank.deferred && signal == SIGTERM && send) {
            deferral_end_ = now + std::min(longest_deferral, grace / 2);
        } else {
            signal_rank(pid, rank, signal, send || !scheduler_reaches(pid));
        }
    }
}

/// It has reached every process. Wrappers may have died of it already, and what they have left is no mere leftover.
void RankProcesses::note_schedulers_term() {
    // A wrapper that dies during the first look hands its child to this process, which was asked before.
    for (int look = 0; look < 2; ++look) {
        for (const Descendant& process : list_descendants(::getpid())) {
            if (scheduler_reaches(process.pid)) signalled_processes_.insert(process.pid);
        }
    }
    leftovers_.clear();
    kill_at_ = never;
}

bool RankProcesses::signal_inside(pid_t child, int signal) {
    const std::vector<pid_t> reached = stop_inside_sandbox(child, signal);
    signalled_processes_.insert(reached.begin(), reached.end());
    return !reached.empty();
}

void RankProcesses::signal_rank(pid_t pid, Rank& rank, int signal, bool send) {
    rank.signalled = true;
    if (send && signal != SIGKILL) {
        if (signal_inside(pid, signal)) return;
        for (const Descendant& process : rank.wrapper.empty() ? std::vector<Descendant>{} : list_descendants(pid))
            below_wrappers_.insert(process.pid);
    }
    signalled_groups_.insert(::getpgid(pid));
    if (!send) return;
    signal_child_and_group(pid, signal);
    signal_child_and_group(pid, SIGCONT);  // A stopped process handles nothing.
}

void RankProcesses::signal_ranks(int signal, bool send) {
    reap();
    std::vector<int> unhandled;
    ScriptReader reader;
    for (auto& [pid, rank] : ranks_) {
        if (!send && scheduler_reaches(pid)) continue;
        const HandledBy handler = signal_program(pid, rank.wrapper, signal, reader);
        if (handler != HandledBy::descendant) rank.own_signals.insert(signal);
        if (handler == HandledBy::none) unhandled.push_back(rank.number);
    }
    if (unhandled.empty() || signal == SIGWINCH) return;  // Few programs care about that one, and it ends none.
    std::ranges::sort(unhandled);
    reports_.emplace_back(SignalUnhandled{signal, std::move(unhandled)});
}

bool RankProcesses::follow_surviving_program(pid_t pid, const Rank& rank, int signal, ScriptReader& reader) {
    if ((signal != SIGUSR1 && signal != SIGUSR2) || rank.signalled || rank.own_signals.contains(signal)) return false;
    if (!was_shell_or_wrapper(pid, rank.path, rank.wrapper, reader)) return false;
    const auto program = find_surviving_program(children_->read(), rank.group, signal, reader);
    if (!program) return false;
    ranks_[*program] = rank;
    reports_.emplace_back(ScriptKilled{rank.number, signal, *program});
    return true;
}

void RankProcesses::reap() {
    ScriptReader reader;
    // A child's name can be read only until it is reaped.
    for (siginfo_t end{}; ::waitid(P_ALL, 0, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid != 0; end = {}) {
        const pid_t pid = end.si_pid;
        const int signal = end.si_code == CLD_EXITED ? 0 : end.si_status;
        const auto entry = ranks_.extract(pid);
        const bool goes_on = entry && follow_surviving_program(pid, entry.mapped(), signal, reader);
        ::waitpid(pid, nullptr, WNOHANG);
        leftovers_.erase(pid);
        if (pid == template_) template_ = 0;
        if (pid == setup_shell_) setup_shell_ = 0;
        if (!entry || goes_on) continue;
        reports_.emplace_back(
            RankExited{.rank = entry.mapped().number,
                       .pid = pid,
                       .exit_code = signal == 0 ? end.si_status : 0,
                       .signal = signal,
                       .provoked = entry.mapped().signalled && (signal == 0 || stop_signals_.contains(signal))});
    }
}

void RankProcesses::advance_to(TimePoint now) {
    if (!ranks_.empty() || now >= pause_end_) reap();
    if (!active_) return;
    if (now >= deferral_end_) {
        deferral_end_ = never;
        for (auto& [pid, rank] : ranks_) {
            if (!rank.signalled) signal_rank(pid, rank, SIGTERM, true);
        }
    }
    if (now >= kill_at_ && !killing()) {
        stop(SIGKILL, {}, true, now);
        give_up_at_ = now + kill_timeout;
        pause_end_ = now;
    }
    if (!killing() && !ranks_have_ended() && below_wrappers_.empty()) return;
    if (now < pause_end_) {
        next_sweep_ = pause_end_;
    } else {
        sweep(now);
    }
}

void RankProcesses::sweep(TimePoint now) {
    std::vector<pid_t> children = children_->read();
    const bool takes_all = killing() || ranks_have_ended();
    std::erase_if(children,
                  [&](pid_t child) { return takes_all ? outlives_attempts(child) : !below_wrappers_.contains(child); });
    if (all_spawned_ && ((children.empty() && ranks_.empty()) || now >= give_up_at_)) {
        clear(children);
        return;
    }
    next_sweep_ = never;
    if (!killing()) {
        for (const pid_t child : children) next_sweep_ = std::min(next_sweep_, dismiss_leftover(child, now));
    } else if (!children.empty()) {
        signal_trees(children, SIGKILL);
        next_sweep_ = now + kill_interval;
    }
    pause_end_ = Clock::now() + pause_after_listing(children.size());
}

RankProcesses::Leftover RankProcesses::schedule_end(pid_t child, TimePoint now) {
    if (signalled_nothing()) {
        // This limit also bounds a chain of processes that keep forking.
        kill_at_ = std::min(kill_at_, now + leftover_settling + leftover_grace);
        return {.term_at = now + leftover_settling};
    }
    // A wrapper script dies at once while the program under it saves a checkpoint: that keeps its full grace.
    const bool in_group = signalled_groups_.contains(::getpgid(child));
    // A script's background jobs ignore SIGINT.
    const auto heeded = [&](int signal) { return signal == SIGTERM || !process_ignores(child, signal); };
    const bool has_heard =
        (in_group || signalled_processes_.contains(child)) && std::ranges::any_of(stop_signals_, heeded);
    return {.term_at = has_heard ? never : now,
            .kill_at = !in_group && process_ignores(child, SIGTERM) ? now + leftover_grace : never};
}

TimePoint RankProcesses::dismiss_leftover(pid_t child, TimePoint now) {
    if (!leftovers_.contains(child)) leftovers_[child] = schedule_end(child, now);
    Leftover& leftover = leftovers_.at(child);
    if (now >= leftover.term_at) {
        leftover.term_at = never;
        if (!signal_inside(child, SIGTERM)) ::kill(child, SIGTERM);
        ::kill(child, SIGCONT);
    }
    if (now >= leftover.kill_at) {
        leftover.kill_at = never;
        signal_child_and_group(child, SIGKILL);
    }
    return std::min(leftover.term_at, leftover.kill_at);
}

void RankProcesses::clear(std::vector<int> unkillable) {
    std::vector<KeeperMessage> reports = take_reports();
    reports.emplace_back(Cleared{std::move(unkillable)});
    const std::pair kept{template_, setup_shell_};
    *this = RankProcesses{*children_, agent_, descriptor_limit_};
    std::tie(template_, setup_shell_) = kept;
    reports_ = std::move(reports);
}

bool RankProcesses::all_stopped() const {
    if (!ranks_.empty())
        return std::ranges::all_of(ranks_, [](const auto& rank) { return is_stopped_child(rank.first); });
    return std::ranges::all_of(children_->read(),
                               [&](pid_t pid) { return outlives_attempts(pid) || is_stopped_child(pid); });
}

void RankProcesses::postpone(Duration pause) {
    postpone_by(pause, kill_at_, deferral_end_, give_up_at_);
    for (auto& [pid, leftover] : leftovers_) postpone_by(pause, leftover.term_at, leftover.kill_at);
}

TimePoint RankProcesses::next_deadline() const {
    return killing() ? next_sweep_ : std::min({next_sweep_, kill_at_, deferral_end_});
}

std::vector<KeeperMessage> RankProcesses::take_reports() { return std::exchange(reports_, {}); }

}  // namespace dlaunch
