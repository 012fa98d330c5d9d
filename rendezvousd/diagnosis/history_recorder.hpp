#pragma once

#include <optional>

#include "rendezvousd/diagnosis/attempt_timeline.hpp"

namespace dlaunch {

/// What a recorder holds. Field order is the format on disk.
struct HistoryRecord {
    /// Up to the start of the attempt that runs, or else to the end of the last.
    JobHistory past;
    /// Only its number, size and start.
    std::optional<AttemptEntry> running;
    /// Some attempt has had process groups.
    bool has_had_groups = false;
};

/// Keeps a job's history: exact totals, and the latest attempts in detail. Each `timeline` is that of the attempt that
/// runs, and is ignored if none does.
class HistoryRecorder {
public:
    /// `wall_offset` is what the wall clock is ahead of the TimePoints.
    explicit HistoryRecorder(Duration wall_offset = {}) : wall_offset_{wall_offset} {}
    /// After a restart of the daemon. A job that an older release saved has no record, and so never has a history.
    HistoryRecorder(std::optional<HistoryRecord> saved, bool has_ended, Duration wall_offset, TimePoint now);

    void attempt_began(const Round& round, TimePoint now);
    void attempt_ended(const AttemptTimeline& timeline, const Verdict& outcome, TimePoint now);
    /// An attempt that still runs ends with the job's verdict.
    void job_ended(const AttemptTimeline& timeline, const Verdict& verdict, TimePoint now);

    [[nodiscard]] std::optional<JobHistory> history(const AttemptTimeline& timeline, TimePoint now) const;
    [[nodiscard]] HistoryTotals totals(const AttemptTimeline& timeline, TimePoint now) const;
    /// Without the attempt that runs, whose lost time may yet shrink.
    [[nodiscard]] HistoryTotals past_totals() const { return record_ ? record_->past.totals : HistoryTotals{}; }
    /// When the attempt that runs began.
    [[nodiscard]] TimePoint attempt_start() const { return origin_ + past_totals().duration; }
    /// About what the listed attempts take to keep.
    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    [[nodiscard]] const std::optional<HistoryRecord>& record() const { return record_; }

private:
    /// The job's time since the past ended.
    [[nodiscard]] Duration time_since_past(TimePoint now) const;
    [[nodiscard]] AttemptTimeline::Summary summarize(const HistoryRecord& record, const AttemptTimeline& timeline,
                                                     const std::optional<Verdict>& outcome, TimePoint now) const;
    void count_bytes(JobHistory& past);

    Duration wall_offset_;
    std::optional<HistoryRecord> record_ = HistoryRecord{};
    /// The start of the first attempt.
    TimePoint origin_;
    bool has_ended_ = false;
    std::size_t bytes_ = 0;
};

}  // namespace dlaunch
