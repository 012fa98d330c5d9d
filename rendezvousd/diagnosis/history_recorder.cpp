#include "rendezvousd/diagnosis/history_recorder.hpp"

#include <algorithm>
#include <utility>

namespace dlaunch {
namespace {

/// A message or a record can hold no longer time.
constexpr Duration longest_history = 2 * longest_duration;

Duration wall_time(TimePoint time, Duration wall_offset) {
    return std::chrono::floor<Duration>(time.time_since_epoch()) + wall_offset;
}

HistoryTotals totals_of_wait(Duration time) { return {.duration = time, .lost = {.waiting = time}}; }

/// A wait is charged to the attempt before it.
void add_wait(JobHistory& history, Duration time) {
    history.totals += totals_of_wait(time);
    if (!history.attempts.empty()) history.attempts.back().lost.waiting += time;
}

void add_attempt(JobHistory& history, AttemptTimeline::Summary summary) {
    history.totals += summary.totals;
    history.attempts.push_back(std::move(summary.entry));
}

}  // namespace

HistoryRecorder::HistoryRecorder(std::optional<HistoryRecord> saved, bool has_ended, Duration wall_offset,
                                 TimePoint now)
    : wall_offset_{wall_offset}, record_{std::move(saved)}, has_ended_{has_ended} {
    if (!record_) return;
    JobHistory& past = record_->past;
    // The wall clock may have been set since, but the past stays as long as it was.
    const Duration age = wall_time(now, wall_offset) - Duration{std::max<std::int64_t>(past.started_ms, 0)};
    origin_ = now - std::max(std::min(age, longest_history), past.totals.duration);
    count_bytes(past);
}

Duration HistoryRecorder::time_since_past(TimePoint now) const {
    if (has_ended_ || !record_ || (record_->past.totals.attempts == 0 && !record_->running)) return {};
    const Duration age = std::min(std::chrono::floor<Duration>(now - origin_), longest_history);
    return std::max(age - record_->past.totals.duration, Duration{});
}

void HistoryRecorder::attempt_began(const Round& round, TimePoint now) {
    if (!record_) return;
    JobHistory& past = record_->past;
    if (past.totals.attempts == 0) {
        origin_ = now;
        past.started_ms = wall_time(now, wall_offset_).count();
    }
    add_wait(past, time_since_past(now));
    record_->running = {.number = round.attempt,
                        .start = past.totals.duration,
                        .nodes = round.placement.nodes,
                        .world_size = round.placement.world_size};
}

AttemptTimeline::Summary HistoryRecorder::summarize(const HistoryRecord& record, const AttemptTimeline& timeline,
                                                    const std::optional<Verdict>& outcome, TimePoint now) const {
    using enum AttemptTimeline::Start;
    AttemptEntry entry = record.running.value_or(AttemptEntry{});
    entry.duration = time_since_past(now);
    const AttemptTimeline::Start again = record.has_had_groups ? restart_with_groups : restart;
    return timeline.summarize(std::move(entry), record.past.totals.attempts == 0 ? first : again, outcome);
}

void HistoryRecorder::attempt_ended(const AttemptTimeline& timeline, const Verdict& outcome, TimePoint now) {
    if (!record_ || !record_->running) return;
    add_attempt(record_->past, summarize(*record_, timeline, outcome, now));
    record_->running.reset();
    record_->has_had_groups |= timeline.record().ready.has_value();
    count_bytes(record_->past);
}

void HistoryRecorder::job_ended(const AttemptTimeline& timeline, const Verdict& verdict, TimePoint now) {
    attempt_ended(timeline, verdict, now);
    if (record_) add_wait(record_->past, time_since_past(now));
    has_ended_ = true;
}

void HistoryRecorder::count_bytes(JobHistory& past) {
    bytes_ = past.cut_to(most_history_bytes);
    bytes_ += past.attempts.size() * sizeof(AttemptEntry);
}

std::optional<JobHistory> HistoryRecorder::history(const AttemptTimeline& timeline, TimePoint now) const {
    if (!record_) return std::nullopt;
    JobHistory history = record_->past;
    if (record_->running) {
        add_attempt(history, summarize(*record_, timeline, std::nullopt, now));
    } else {
        add_wait(history, time_since_past(now));
    }
    history.cut_to(most_history_bytes);
    return history;
}

HistoryTotals HistoryRecorder::totals(const AttemptTimeline& timeline, TimePoint now) const {
    HistoryTotals totals = past_totals();
    return totals += record_ && record_->running ? summarize(*record_, timeline, std::nullopt, now).totals
                                                 : totals_of_wait(time_since_past(now));
}

}  // namespace dlaunch
