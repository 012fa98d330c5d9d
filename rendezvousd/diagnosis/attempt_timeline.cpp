#include "rendezvousd/diagnosis/attempt_timeline.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/text.hpp"

namespace dlaunch {
namespace {

// With these, one attempt takes little more than half of most_history_bytes.
constexpr std::size_t most_listed_stalls = 48;
constexpr std::size_t most_listed_stall_ranks = 16;
constexpr std::size_t longest_listed_headline = 400;
constexpr std::size_t most_listed_stragglers = 32;
constexpr std::size_t longest_listed_host = 255;
constexpr std::size_t most_slow_spans = 64;

double ratio(Duration part, Duration whole) {
    return std::clamp(static_cast<double>(part.count()) / static_cast<double>(std::max(whole, 1ms).count()), 0.0, 1.0);
}

Duration scaled(Duration time, double factor) {
    return Duration{std::llround(static_cast<double>(time.count()) * factor)};
}

void keep_earliest(std::optional<Duration>& known, Duration time) { known = std::min(known.value_or(time), time); }

StallEntry stall_entry(const WatchFinding& finding, Duration start) {
    std::vector<int> ranks = finding.ranks;
    ranks.resize(std::min(ranks.size(), most_listed_stall_ranks));
    return {finding.kind, std::move(ranks), truncated(finding.headline, longest_listed_headline), start};
}

/// Cuts a stall or a straggler to what lies before `end`, and makes its start count from that of the job.
template <class Entry>
void place_in_job(Entry& entry, bool is_over, Duration end, Duration attempt_start) {
    entry.start = std::min(entry.start, end);
    entry.duration = is_over ? std::min(entry.duration, end - entry.start) : end - entry.start;
    entry.start += attempt_start;
}

}  // namespace

AttemptTimeline::AttemptTimeline(TimelineRecord saved, TimePoint start) : start_{start}, record_{std::move(saved)} {
    stall_may_go_on_ = is_stalled() && !record_.stopped;
    if (stall_may_go_on_) record_.stalls.back().passed = true;
    if (!record_.slow.empty()) paced_ = record_.slow.back().to;
}

Duration AttemptTimeline::offset(TimePoint time) const {
    return std::clamp(std::chrono::floor<Duration>(time - start_), Duration{}, 2 * longest_duration);
}

Duration AttemptTimeline::end_of_stalls() const {
    return record_.stalls.empty() ? Duration{} : record_.stalls.back().start + record_.stalls.back().duration;
}

bool AttemptTimeline::groups_seen(TimePoint time) {
    if (record_.ready) return false;
    record_.ready = offset(time);
    return true;
}

bool AttemptTimeline::note_stall(const Stall& stall, TimePoint now) {
    const bool is_new = std::exchange(stall_began_, stall.began) != stall.began;
    if (!is_new && !is_stalled()) return false;
    if (is_new) begin_stall(stall);
    StallEntry& entry = record_.stalls.back();
    // A verdict is revised when more ranks come to wait. The counts keep the first, since they may only grow.
    StallEntry latest = stall_entry(stall.finding, entry.start);
    if (!is_new && !stall.ended && latest.headline == entry.headline) return false;
    entry = std::move(latest);
    entry.duration = std::max(offset(stall.ended.value_or(now)) - entry.start, Duration{});
    entry.passed = stall.ended.has_value();
    return true;
}

void AttemptTimeline::begin_stall(const Stall& stall) {
    const Duration began = offset(stall.began);
    if (std::exchange(stall_may_go_on_, false) && began < end_of_stalls()) {
        forget_slow_after(record_.stalls.back().start);
        return;
    }
    if (is_stalled()) {
        StallEntry& replaced = record_.stalls.back();
        replaced.duration = std::max(began - replaced.start, Duration{});
        replaced.passed = true;
    }
    const Duration start = std::max(began, end_of_stalls());
    count_slow_until(start);
    forget_slow_after(start);
    add_stall(stall.finding, start);
}

void AttemptTimeline::add_stall(const WatchFinding& finding, Duration start) {
    std::vector<StallEntry>& stalls = record_.stalls;
    if (stalls.size() >= most_listed_stalls) {
        record_.paused += stalls.front().duration;
        stalls.erase(stalls.begin());
    }
    stalls.push_back(stall_entry(finding, start));
    record_.stall_counts.add(finding.kind);
}

bool AttemptTimeline::note_pace(const std::map<int, SlowRank>& ranks, TimePoint now) {
    bool is_news = false;
    const SlowRank* slowest = nullptr;
    double share = 0;
    for (const auto& [number, slow] : ranks) {
        is_news |= note_straggler(slow, now);
        // All wait for the slowest, so the others cost nothing more.
        if (slow.until || ratio(slow.delay, slow.step) <= share) continue;
        share = ratio(slow.delay, slow.step);
        slowest = &slow;
    }
    record_.straggler_count =
        std::max<std::int64_t>({record_.straggler_count, std::ssize(ranks), std::ssize(record_.stragglers)});

    if (slow_share_ == 0 && slowest != nullptr) {
        // It has been slow for the steps that gave it away.
        const Duration streak = scaled(slowest->step, static_cast<double>(slowest->steps));
        paced_ = std::max(paced_, offset(now) - streak);
        slow_share_ = share;
    }
    count_slow_until(offset(now));
    slow_share_ = share;
    return is_news;
}

bool AttemptTimeline::note_straggler(const SlowRank& slow, TimePoint now) {
    std::vector<StragglerEntry>& all = record_.stragglers;
    auto entry = std::ranges::find(all, slow.rank, &StragglerEntry::rank);
    const bool is_new = entry == all.end();
    if (is_new && all.size() >= most_listed_stragglers) return false;
    if (is_new)
        entry = all.insert(
            entry, {.rank = slow.rank, .host = truncated(slow.host, longest_listed_host), .start = offset(slow.since)});
    entry->delay = std::clamp(slow.delay, Duration{}, longest_duration);
    entry->step = std::clamp(slow.step, Duration{}, longest_duration);
    entry->steps = slow.steps;
    entry->duration = std::max(offset(slow.until.value_or(now)) - entry->start, Duration{});
    return std::exchange(entry->recovered, slow.until.has_value()) != slow.until.has_value() || is_new;
}

void AttemptTimeline::count_slow_until(Duration time) {
    const Duration from = std::max(paced_, end_of_stalls());
    if (slow_share_ == 0 || is_stalled() || time <= from) return;
    std::vector<SlowSpan>& spans = record_.slow;
    if (spans.size() >= most_slow_spans) {
        spans[1] = {spans[0].from, spans[1].to, spans[0].lost + spans[1].lost};
        spans.erase(spans.begin());
    }
    spans.push_back({from, time, scaled(time - from, slow_share_)});
    paced_ = time;
}

void AttemptTimeline::forget_slow_after(Duration time) {
    std::erase_if(record_.slow, [&](const SlowSpan& span) { return span.from >= time; });
    if (record_.slow.empty() || record_.slow.back().to <= time) return;
    SlowSpan& last = record_.slow.back();
    last = {last.from, time, slow_between(last.from, time)};
}

Duration AttemptTimeline::slow_between(Duration from, Duration to) const {
    Duration lost{};
    for (const SlowSpan& span : record_.slow)
        lost += scaled(span.lost, ratio(std::min(span.to, to) - std::max(span.from, from), span.to - span.from));
    return lost;
}

void AttemptTimeline::rank_failed(const RankFailed& failure, TimePoint now) {
    stopped(failure.doubtful ? now : now - failure.dying_for);
    if (failure.timed_out && failure.last_trace) silent_since(now - failure.last_trace->quiet_for);
}

void AttemptTimeline::node_lost(const std::string& host, Duration silence, TimePoint now) {
    if (record_.lost_host.empty()) record_.lost_host = truncated(host, longest_listed_host);
    silent_since(now - silence);
    stopped(now);
}

void AttemptTimeline::silent_since(TimePoint time) { keep_earliest(record_.silent, offset(time)); }

void AttemptTimeline::stopped(TimePoint time) { keep_earliest(record_.stopped, offset(time)); }

AttemptTimeline::Summary AttemptTimeline::summarize(AttemptEntry entry, Start start,
                                                    const std::optional<Verdict>& outcome) const {
    const bool has_succeeded = outcome && outcome->exit_code == 0;
    const Duration end = entry.duration;
    const Duration stopping = std::min(record_.stopped.value_or(end), end);
    // The collectives tell better than a timeout since when nothing has moved.
    const Duration held = std::min(
        is_stalled() ? record_.stalls.back().start : std::max(record_.silent.value_or(end), end_of_stalls()), stopping);
    const Duration without_groups = start == Start::restart_with_groups && !has_succeeded ? held : Duration{};
    const Duration ready = start == Start::first ? Duration{} : std::min(record_.ready.value_or(without_groups), held);

    AttemptTimeline whole = *this;
    whole.count_slow_until(held);
    // A timeout that is shorter than --stall-warning is the first to find the stall.
    if (outcome && outcome->details.finding && !is_stalled()) whole.add_stall(*outcome->details.finding, held);
    entry.lost = {.starting = ready,
                  .slow = whole.slow_between(ready, held),
                  .stalled = stopping - held,
                  .stopping = end - stopping};
    entry.stalls = std::move(whole.record_.stalls);
    entry.stragglers = std::move(whole.record_.stragglers);
    Duration paused = whole.record_.paused;
    for (StallEntry& stall : entry.stalls) {
        place_in_job(stall, stall.passed, stopping, entry.start);
        if (stall.passed) paused += stall.duration;
    }
    for (StragglerEntry& slow : entry.stragglers) place_in_job(slow, slow.recovered, held, entry.start);
    if (outcome && !has_succeeded) entry.host = record_.lost_host;
    if (outcome) set_outcome(entry, *outcome);

    const HistoryTotals totals{.duration = end,
                               .lost = entry.lost,
                               .paused = std::min(paused, end),
                               .attempts = 1,
                               .stalls = whole.record_.stall_counts,
                               .stragglers = record_.straggler_count};
    return {std::move(entry), totals};
}

}  // namespace dlaunch
