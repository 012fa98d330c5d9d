#include "agent/watch/ras_reader.hpp"

#include <algorithm>
#include <thread>

#include "agent/evidence/tcp_connections.hpp"

namespace dlaunch {
namespace {

/// RAS takes some seconds to give up on a process that has just been stopped.
constexpr Duration ras_timeout = 10s;
constexpr Duration shortest_poll_pause = 250ms;
constexpr Duration longest_poll_pause = 3s;
/// A large job is asked more seldom, since a rank's thread writes the report.
constexpr std::size_t report_bytes_per_ms = 1000;
/// Between the two reports of a last look.
constexpr Duration last_look_gap = 1s;

std::optional<RasReport> parse_answer(const RasAnswer& answer) {
    return answer.form == RasAnswer::Form::json ? parse_ras_json(answer.report) : parse_ras_text(answer.report);
}

}  // namespace

bool RasReader::has_listeners() const { return !listeners_on(port_).empty(); }

bool RasReader::is_served_by(const std::vector<pid_t>& processes) const {
    return find_ras(port_, processes).has_value();
}

Duration RasReader::poll(const std::vector<pid_t>& processes) {
    const RasAnswer answer = ask_ras(port_, processes, false, Clock::now() + ras_timeout);
    const std::optional<RasReport> report = parse_answer(answer);
    const std::scoped_lock lock{mutex_};
    has_failed_ = !report;
    if (answer.form == RasAnswer::Form::text) return longest_duration;
    if (!report) return longest_poll_pause;
    tracker_.note(*report, Clock::now());
    const Duration pause = std::clamp(patience_ / 20, shortest_poll_pause, longest_poll_pause) +
                           Duration{answer.report.size() / report_bytes_per_ms};
    const Duration until_due = patience_ - tracker_.quiet_for();
    return until_due > Duration::zero() ? std::min(pause, std::max(until_due, shortest_poll_pause)) : pause;
}

void RasReader::forget() {
    const std::scoped_lock lock{mutex_};
    tracker_ = {};
    has_failed_ = false;
}

std::vector<RankTrace> RasReader::read(const std::vector<pid_t>& processes, const TraceRequest& request) {
    const bool is_last_look = request.detailed && request.patience == Duration::zero();
    if (const std::scoped_lock lock{mutex_}; !is_last_look || (!has_failed_ && tracker_.quiet_for() >= last_look_gap)) {
        if (has_failed_) return {};
        return request.detailed ? tracker_.traces(request.patience) : std::vector{tracker_.summary(request.patience)};
    }
    return read_afresh(processes);
}

std::vector<RankTrace> RasReader::read_afresh(const std::vector<pid_t>& processes) const {
    const TimePoint deadline = Clock::now() + hook_timeout;
    RasTracker tracker;
    // Ranks that are at work differ in any one report.
    for (const Duration pause : {Duration::zero(), last_look_gap}) {
        std::this_thread::sleep_until(std::min(Clock::now() + pause, deadline));
        const std::optional<RasReport> report = parse_answer(ask_ras(port_, processes, true, deadline));
        if (!report) return {};
        tracker.note(*report, Clock::now());
    }
    return tracker.traces({});
}

}  // namespace dlaunch
