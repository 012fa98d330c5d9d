#include "agent/process/job_signals.hpp"

#include <algorithm>

#include "agent/evidence/process_status.hpp"
#include "common/failure.hpp"

namespace dlaunch {

std::vector<int> job_signals(const std::vector<int>& stop_signals) {
    std::vector<int> signals = stopping_signals(stop_signals);
    signals.insert(signals.end(), {SIGUSR1, SIGUSR2});
    return signals;
}

std::vector<int> stopping_signals(const std::vector<int>& stop_signals) {
    std::vector<int> signals{SIGTERM, SIGINT, SIGQUIT};
    if (!is_ignored(SIGHUP)) signals.push_back(SIGHUP);  // nohup must keep its promise.
    // Flux sends the first at a time limit, and others the second at a limit on CPU time.
    for (const int signal : {SIGALRM, SIGXCPU}) {
        if (!is_ignored(signal)) signals.push_back(signal);
    }
    std::ranges::copy_if(stop_signals, std::back_inserter(signals), [](int signal) { return signal != SIGHUP; });
    return signals;
}

void hold_job_signals(const std::vector<int>& stop_signals) {
    block_signals(job_signals(stop_signals));
    // Both arrive as errors of the write that caused them.
    ignore_signal(SIGPIPE);
    ignore_signal(SIGXFSZ);
}

JobSignals::JobSignals(EventLoop& loop, std::function<void(const StopRequest&)> stop,
                       std::function<void(const SignalRanks&)> signal_ranks, const std::vector<int>& stop_signals)
    : loop_{loop}, stop_{std::move(stop)}, signal_ranks_{std::move(signal_ranks)} {
    stop_on(stop_signals);
}

void JobSignals::stop_on(const std::vector<int>& signals) {
    if (watch_ && signals == stop_signals_) return;
    stop_signals_ = signals;
    watch_.emplace(loop_, job_signals(signals), [this](ReceivedSignal signal) { receive(signal); });
}

void JobSignals::receive(ReceivedSignal signal) {
    const bool from_scheduler = may_signal_whole_job(signal.sender);
    if ((signal.number == SIGUSR1 || signal.number == SIGUSR2) &&
        std::ranges::count(stop_signals_, signal.number) == 0) {
        if (!is_repeat(signal)) signal_ranks_({signal.number, from_scheduler});
    } else {
        // Only Ctrl-C escalates: Slurm sends TERM twice at a time limit.
        stop_({signal.number, signal.number == SIGINT && ++interrupts_ > 1, from_scheduler, this_host()});
    }
}

bool JobSignals::is_repeat(ReceivedSignal signal) {
    if (is_pbs_mom(signal.sender)) return has_launcher_;
    // Under `qsub -notify`, Grid Engine signals the script's process group, and then every process of the job.
    constexpr Duration same_warning = 5s;
    if (!is_grid_engine_shepherd(signal.sender)) return false;
    TimePoint& until = warned_until_[signal.number];
    if (has_launcher_ || Clock::now() < until) return true;
    until = Clock::now() + same_warning;
    return false;
}

}  // namespace dlaunch
