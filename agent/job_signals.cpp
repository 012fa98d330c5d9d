#include "agent/job_signals.hpp"

#include "agent/children.hpp"
#include "common/socket.hpp"

namespace dlaunch {
namespace {

std::vector<int> job_signals() {
    std::vector<int> signals{SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2};
    if (!is_ignored(SIGHUP)) signals.push_back(SIGHUP);  // nohup must keep its promise.
    return signals;
}

}  // namespace

void hold_job_signals() {
    block_signals(job_signals());
    // Both arrive as errors of the write that caused them.
    ignore_signal(SIGPIPE);
    ignore_signal(SIGXFSZ);
}

JobSignals::JobSignals(EventLoop& loop, std::function<void(const StopRequest&)> stop,
                       std::function<void(const NudgeRanks&)> nudge)
    : stop_{std::move(stop)},
      nudge_{std::move(nudge)},
      watch_{loop, job_signals(), [this](ReceivedSignal signal) { receive(signal); }} {}

void JobSignals::receive(ReceivedSignal signal) {
    const bool from_scheduler = is_slurm_step_daemon(signal.sender);
    if (signal.number == SIGUSR1 || signal.number == SIGUSR2) {
        nudge_({signal.number, from_scheduler});
    } else {
        // Only Ctrl-C escalates: Slurm sends TERM twice at a time limit.
        stop_({signal.number, signal.number == SIGINT && ++interrupts_ > 1, from_scheduler, this_host()});
    }
}

}  // namespace dlaunch
