#include "rendezvousd/diagnosis/straggler_tracker.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "rendezvousd/diagnosis/step_delays.hpp"

namespace dlaunch {
namespace {

/// The first messages from a host may all have been slow, which would make its ranks seem late.
constexpr int least_looks = 3;
constexpr std::int64_t steps_to_recover = 20;
constexpr std::size_t most_slow_ranks = 256;

/// Long enough that uneven work hardly ever makes one such streak by chance.
std::int64_t steps_to_convict(std::size_t members) {
    return std::max<std::int64_t>(24 - 4 * static_cast<std::int64_t>(members), 10);
}

/// Two or three digits say enough.
Duration rounded(Duration time) {
    if (time >= 10s) return std::chrono::round<std::chrono::seconds>(time);
    return time >= 1s ? (time + 50ms) / 100 * 100 : time;
}

}  // namespace

struct StragglerTracker::Members {
    std::vector<const RankTrace*> traces;
    std::vector<const Arrivals*> arrivals;
    /// The highest `blocked_percent`.
    int most_blocked = 0;
};

WatchFinding SlowRank::finding() const {
    return {
        WatchFinding::Kind::slow,
        {rank},
        fmt::format("rank {} ({}, pid {}) is slow: it has come last in {} in a row, by {} a step of {}", rank,
                    printable(host), pid, count_of(steps, "step"), describe(rounded(delay)), describe(rounded(step))),
        evidence};
}

void StragglerTracker::review(const RankStatus& status, TimePoint now) {
    ++looks_;
    std::map<std::pair<std::string, std::string>, Members> all;
    for (const RankTrace& trace : status.traces) {
        for (const Arrivals& arrivals : trace.arrivals) {
            Members& members = all[{arrivals.group, arrivals.backend}];
            members.traces.push_back(&trace);
            members.arrivals.push_back(&arrivals);
            members.most_blocked = std::max(members.most_blocked, trace.blocked_percent);
        }
    }
    if (all.empty()) return;
    std::erase_if(sequences_, [&](const auto& entry) { return !all.contains(entry.first); });
    // The one that has not answered in time may be the slow one.
    std::erase_if(all, [](const auto& entry) {
        return std::ssize(entry.second.arrivals) != entry.second.arrivals.front()->group_size;
    });
    for (const auto& [name, members] : all) judge(members, sequences_[name]);
    if (looks_ < least_looks) return;
    for (const auto& [name, members] : all) name_slow_ranks(members, sequences_.at(name), status, now);
    note_recoveries(now);
}

void StragglerTracker::note_evidence(int rank, const RankStatus& status) {
    constexpr std::size_t lines_per_rank = 3;
    SlowRank& slow = slow_.at(rank);
    const auto launched = std::ranges::lower_bound(status.ranks, slow.launched_rank, {}, &RankState::rank);
    if (launched != status.ranks.end())
        slow.evidence = join(describe_evidence({&*launched}, status, lines_per_rank), "\n");
}

void StragglerTracker::judge(const Members& members, Sequence& sequence) {
    const Arrivals& first = *members.arrivals.front();
    if (first.first_number < sequence.judged - std::ssize(first.gaps))
        sequence = {};  // A new group has taken the name.
    // Under NCCL, PyTorch learns only ten times a second what has finished, and a rank's processor may be well ahead of
    // its GPU.
    const bool is_exact = first.backend == "gloo";
    std::vector<Duration> waited(members.traces.size());
    Duration length{};
    for (const StepDelays& step : measure_steps(members.arrivals, sequence.judged)) {
        const Duration usual = step.usual_delay();
        std::map<int, Streak> streaks;
        for (const std::size_t late : step.late_members(is_exact ? 20ms : 200ms, is_exact ? 20 : 33)) {
            const int rank = members.traces[late]->number;
            const Streak& before = sequence.streaks[rank];
            streaks[rank] = {before.steps + 1, before.delay + step.delays[late] - usual, before.length + step.length};
        }
        sequence.streaks = std::move(streaks);
        for (auto& [rank, steps] : sequence.steps_since_late) steps = sequence.streaks.contains(rank) ? 0 : steps + 1;
        sequence.judged = step.end;

        const Duration longest = std::ranges::max(step.delays);
        for (std::size_t member = 0; member < waited.size(); ++member) waited[member] += longest - step.delays[member];
        length += step.length;
    }
    for (std::size_t member = 0; member < waited.size() && length > 0ms; ++member)
        sequence.waited[members.traces[member]->number] = waited[member] / std::max(length / 100, 1ms);
}

bool StragglerTracker::is_excused(const RankTrace& trace, const Streak& streak, const Members& members,
                                  const Sequence& own) const {
    const std::int64_t half_its_share = streak.delay / std::max(streak.length / 50, 1ms);
    for (const Arrivals& arrivals : trace.arrivals) {
        const auto other = sequences_.find({arrivals.group, arrivals.backend});
        if (other == sequences_.end() || &other->second == &own) continue;
        const auto waited = other->second.waited.find(trace.number);
        if (waited != other->second.waited.end() && waited->second >= half_its_share) return true;
    }
    // The stages of a pipeline wait for each other's messages, which leave no arrivals.
    return trace.blocked_percent >= half_its_share && trace.blocked_percent > members.most_blocked - half_its_share;
}

void StragglerTracker::name_slow_ranks(const Members& members, Sequence& sequence, const RankStatus& status,
                                       TimePoint now) {
    for (const RankTrace* trace : members.traces) {
        const auto found = sequence.streaks.find(trace->number);
        if (found == sequence.streaks.end() || found->second.steps < steps_to_convict(members.traces.size())) continue;
        const Streak& streak = found->second;
        const auto launched = std::ranges::lower_bound(status.ranks, trace->rank, {}, &RankState::rank);
        const bool has_room = slow_.size() < most_slow_ranks || slow_.contains(trace->number);
        if (launched == status.ranks.end() || !has_room || is_excused(*trace, streak, members, sequence)) continue;

        const TimePoint since = now - std::min(streak.length, longest_duration);
        SlowRank& slow = slow_
                             .try_emplace(trace->number, SlowRank{.rank = trace->number,
                                                                  .host = launched->host,
                                                                  .pid = trace->pid,
                                                                  .since = since,
                                                                  .launched_rank = trace->rank})
                             .first->second;
        sequence.steps_since_late.emplace(trace->number, 0);
        slow.until.reset();
        slow.delay = streak.delay / streak.steps;
        slow.step = streak.length / streak.steps;
        slow.steps = streak.steps;
    }
}

void StragglerTracker::note_recoveries(TimePoint now) {
    for (auto& [rank, slow] : slow_) {
        const auto is_still_late = [number = rank](const auto& entry) {
            const auto steps = entry.second.steps_since_late.find(number);
            return steps != entry.second.steps_since_late.end() && steps->second < steps_to_recover;
        };
        if (!slow.until && std::ranges::none_of(sequences_, is_still_late)) slow.until = now;
    }
}

}  // namespace dlaunch
