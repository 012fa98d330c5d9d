#include "common/verdicts.hpp"

#include "common/failure.hpp"
#include "common/signals.hpp"

namespace dlaunch {

Verdict rank_failure_verdict(const RankFailed& failure, std::string_view host, int node_rank) {
    const std::string rank = cat("rank ", failure.rank, " on ", host, " (node ", node_rank, ", pid ", failure.pid, ')');
    if (failure.signal > 0 && failure.signal < NSIG) {
        return {exit_code::of_signal(failure.signal), cat(rank, " was killed by ", signal_name(failure.signal))};
    }
    return sanitized_failure({failure.exit_code, cat(rank, " failed with exit code ", failure.exit_code)});
}

Verdict loss_verdict(std::string_view node, std::string_view how) {
    return {exit_code::cannot_run,
            cat("lost ", node, ": ", how, "; check that host and its network, or whether the job was suspended")};
}

Verdict stop_verdict(const StopRequest& request) {
    const int signal = request.signal;
    const std::string host = printable(request.host);
    if (signal == SIGPIPE) return {exit_code::of_signal(signal), cat("stopped: the output on ", host, " was closed")};
    return {exit_code::of_signal(signal), cat("stopped by ", signal_name(signal), " to dlaunch on ", host)};
}

int signal_for_ranks(const StopRequest& request) {
    if (request.kill) return SIGKILL;
    return request.signal == SIGPIPE ? SIGTERM : request.signal;  // Python ignores SIGPIPE.
}

Verdict sanitized_failure(const Verdict& verdict) {
    const bool is_failure = verdict.exit_code > 0 && verdict.exit_code < 256;
    return {is_failure ? verdict.exit_code : exit_code::cannot_run, printable_lines(verdict.reason)};
}

std::string printable_lines(std::string_view text) {
    constexpr std::size_t limit = 8192;
    std::vector<std::string> lines = split(text.substr(0, limit), '\n');
    for (std::string& line : lines) line = printable(line, limit);
    return join(lines, "\n");
}

}  // namespace dlaunch
