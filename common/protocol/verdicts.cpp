#include "common/protocol/verdicts.hpp"

#include "common/failure.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {

std::string describe_end(int exit_code, int signal) {
    return signal > 0 ? fmt::format("was killed by {}", signal_name(signal))
                      : fmt::format("failed with exit code {}", exit_code);
}

std::string describe_end(const RankFailed& failure) {
    if (!failure.how.empty()) return printable(failure.how, 400);
    return describe_end(failure.exit_code, failure.signal > 0 && failure.signal < NSIG ? failure.signal : 0);
}

Verdict rank_failure_verdict(const RankFailed& failure, std::string_view host, int node_rank) {
    const int signal = failure.signal > 0 && failure.signal < NSIG ? failure.signal : 0;
    const std::string& gpus = failure.evidence.gpus;
    return sanitized_failure(
        {signal > 0 ? exit_code::of_signal(signal) : failure.exit_code,
         fmt::format("rank {} on {} (node {}{}{}, pid {}) {}", failure.rank, host, node_rank,
                     gpus.empty() ? "" : ", GPU ", printable(gpus), failure.pid,
                     failure.lingered ? "printed a traceback, and had to be stopped" : describe_end(failure)),
         {Culprit{failure.rank, std::string{host}, node_rank, failure.pid, failure.exit_code, signal,
                  failure.evidence}}});
}

std::string early_exit_remark(const Verdict& verdict) {
    const std::optional<int>& rank = verdict.details.left_early;
    return rank ? fmt::format(" after rank {} had exited 0", *rank) : "";
}

Verdict loss_verdict(std::string_view node, std::string_view how) {
    return {
        exit_code::cannot_run,
        fmt::format(
            "lost {}: {}; check that host and its network, or whether the job was suspended or reached a time limit",
            node, how)};
}

Verdict stop_verdict(const StopRequest& request) {
    const int signal = request.signal;
    const std::string host = printable(request.host);
    if (request.by_command)
        return {exit_code::of_signal(signal), fmt::format("stopped by `dlaunchctl stop` on {}", host)};
    if (signal == SIGPIPE)
        return {exit_code::of_signal(signal), fmt::format("stopped: the output on {} was closed", host)};
    return {exit_code::of_signal(signal), fmt::format("stopped by {} to dlaunch on {}", signal_name(signal), host)};
}

std::string slow_stop_note(std::string_view cause, std::string_view hosts) {
    return fmt::format("{}\nwaiting for the ranks on {} to end; they are killed after --shutdown-timeout", cause,
                       hosts);
}

std::string late_for_mpi_init(std::string_view ranks, Duration waited) {
    return fmt::format(
        "MPI_Init has waited {} for {} to call it too; `dlaunchctl stacks` shows why. If each rank is meant to be "
        "alone, "
        "add --mpi none",
        describe(waited), ranks);
}

int signal_for_ranks(const StopRequest& request) {
    if (request.kill) return SIGKILL;
    return request.signal == SIGPIPE ? SIGTERM : request.signal;  // Python ignores SIGPIPE.
}

Verdict sanitized_failure(const Verdict& verdict) {
    const bool is_failure = verdict.exit_code > 0 && verdict.exit_code < 256;
    Verdict sanitized = verdict;
    sanitized.exit_code = is_failure ? verdict.exit_code : exit_code::cannot_run;
    sanitized.reason = printable_lines(verdict.reason);
    return sanitized;
}

std::string printable_lines(std::string_view text) {
    constexpr std::size_t limit = 8192;
    std::vector<std::string> lines = split(truncated(text, limit), '\n');
    for (std::string& line : lines) line = printable(line, limit);
    return join(lines, "\n");
}

}  // namespace dlaunch
