#include "agent/diagnosis/symptom_tracker.hpp"

#include <algorithm>

namespace dlaunch {
namespace {

/// A review that comes this late means that the agent was suspended, probably along with the ranks.
constexpr Duration overslept = 2s;

}  // namespace

SymptomTracker::SymptomTracker(int attempt, Duration stall_warning, Duration hang_timeout, TimePoint now)
    : attempt_{attempt}, stall_warning_{stall_warning}, hang_timeout_{hang_timeout}, awake_since_{now} {
    static_cast<void>(review({}, now));
}

bool SymptomTracker::has_passed(Duration limit, TimePoint since, TimePoint now) {
    if (limit == Duration::zero()) return false;
    const TimePoint due = std::clamp(since, awake_since_, now) + limit;
    next_review_ = std::min(next_review_, due > now ? due : now + limit);
    return due <= now;
}

Symptoms SymptomTracker::review(const Sample& sample, TimePoint now) {
    if (sample.suspended || (next_review_ != never && now > next_review_ + overslept)) awake_since_ = now;
    // A touch raises no event, so the files are looked at ten times in a timeout.
    next_review_ = hang_timeout_ > Duration::zero() ? now + hang_timeout_ / 10 : never;
    // A suspension that ends before the next review would go unnoticed, and count as silence.
    if (stall_warning_ > Duration::zero())
        next_review_ = std::min(next_review_, now + std::max(stall_warning_ / 4, overslept));

    Symptoms symptoms{.attempt = attempt_, .store_unmet = sample.store_unmet};
    TimePoint last_life = sample.last_output;
    for (const auto& [rank, stamp] : sample.heartbeats) {
        Beat& beat = beats_.try_emplace(rank, Beat{stamp, now}).first->second;
        if (beat.stamp != stamp) beat = {stamp, now};
        last_life = std::max(last_life, beat.seen);
        // The first to stop is the one that the others wait for.
        const bool is_earliest = !symptoms.stopped_beating || beat.seen < beats_.at(*symptoms.stopped_beating).seen;
        if (has_passed(hang_timeout_, beat.seen, now) && is_earliest) symptoms.stopped_beating = rank;
    }
    symptoms.silent = has_passed(stall_warning_, last_life, now);
    symptoms.hung = has_passed(hang_timeout_, last_life, now);
    symptoms.store_stalled = has_passed(stall_warning_, sample.oldest_store_wait, now);
    return symptoms;
}

}  // namespace dlaunch
