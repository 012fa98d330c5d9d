#include "rendezvousd/diagnosis/collective_watch.hpp"

#include <algorithm>
#include <utility>

#include "common/text.hpp"
#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {
namespace {

constexpr Duration shortest_look_pause = 500ms;
constexpr Duration longest_pace_pause = 30s;
constexpr Duration longest_stalled_pause = 5s;
/// Reading its arrivals takes a rank at most this part of its time.
constexpr int pause_per_cost = 300;
/// All ranks together send about this many in a look.
constexpr int arrivals_per_look = 4'000'000;
constexpr std::size_t most_stalls = 256;
constexpr std::size_t most_slow_ranks_listed = 8;

Duration whole_seconds(Duration time) { return time < 1s ? time : std::chrono::floor<std::chrono::seconds>(time); }

}  // namespace

void CollectiveWatch::begin(Duration stall_warning, int world_size, TimePoint now) {
    if (state_ != State::unbegun) return;
    state_ = State::following;
    patience_ = stall_warning;
    world_size_ = std::max(world_size, 1);
    began_ = now;
    next_pace_look_ = now;
}

TimePoint CollectiveWatch::next_look() const {
    if (under_way_) return never;
    if (!newly_slow_.empty()) return began_.value_or(never);  // At once.
    return std::min(next_progress_look_, state_ == State::comparing ? never : next_pace_look_);
}

TraceRequest CollectiveWatch::start_look(TimePoint now) {
    TraceRequest request{.detailed = state_ == State::comparing, .patience = patience_};
    if (!request.detailed && now >= next_pace_look_)
        request.arrivals = std::clamp(arrivals_per_look / world_size_, most_arrivals / 8, most_arrivals);
    for (const int rank : newly_slow_) request.evidence_of.push_back(slow_ranks().at(rank).launched_rank);
    under_way_ = request;
    return request;
}

std::vector<std::string> CollectiveWatch::review(const RankStatus& status, TimePoint now) {
    std::vector<std::string> notes;
    const std::optional<TraceRequest> request = std::exchange(under_way_, std::nullopt);
    if (!request) return notes;
    for (const int rank : newly_slow_) stragglers_.note_evidence(rank, status);
    if (!newly_slow_.empty()) notes.push_back(tell_slow_ranks());
    if (request->arrivals > 0) review_pace(status, now, notes);
    if (patience_ == Duration::zero()) return {};
    if (state_ == State::comparing) {
        compare(status, now, notes);
    } else if (state_ == State::stalled) {
        review_stall(status, now, notes);
    } else {
        review_progress(status, now);
    }
    return notes;
}

void CollectiveWatch::review_pace(const RankStatus& status, TimePoint now, std::vector<std::string>& notes) {
    Duration cost{};
    for (const RankTrace& trace : status.traces) cost = std::max(cost, std::min<Duration>(trace.cost, 2s));
    // A short job has had its looks before it ends, and a long one is seldom disturbed.
    const Duration pause =
        std::clamp(time_until(now, began_.value_or(now)) / 8, shortest_look_pause, longest_pace_pause);
    next_pace_look_ = now + std::max(pause, cost * pause_per_cost);

    stragglers_.review(status, now);
    std::vector<int> recovered;
    for (const auto& [rank, slow] : stragglers_.slow_ranks()) {
        const auto [told, is_new] = told_.emplace(rank, false);
        if (is_new) newly_slow_.push_back(rank);
        if (slow.until && !std::exchange(told->second, true)) recovered.push_back(rank);
    }
    if (!recovered.empty()) notes.push_back(fmt::format("{} no longer slow", subject(recovered, "is", "are")));
}

std::string CollectiveWatch::tell_slow_ranks() {
    std::vector<std::string> headlines;
    std::vector<std::string> evidence;
    for (const int rank : std::exchange(newly_slow_, {})) {
        const WatchFinding finding = slow_ranks().at(rank).finding();
        headlines.push_back(finding.headline);
        // The ranks of one node share its lines.
        for (const std::string& line : split(finding.details, '\n')) {
            if (!line.empty() && std::ranges::count(evidence, line) == 0) evidence.push_back(line);
        }
    }
    return fmt::format("{}{}{}", list_some(headlines, most_slow_ranks_listed, "\n"), evidence.empty() ? "" : "\n",
                       list_some(evidence, few_evidence_lines, "\n"));
}

void CollectiveWatch::review_progress(const RankStatus& status, TimePoint now) {
    // A wait that has not begun yet takes the whole patience.
    Duration soonest = patience_;
    for (const RankTrace& trace : status.traces) {
        if (trace.quiet_for < patience_) {
            soonest = std::min(soonest, patience_ - trace.quiet_for);
        } else if (trace.waiting) {
            state_ = State::comparing;
            next_progress_look_ = now;
            return;
        }
    }
    next_progress_look_ = now + std::max(soonest, shortest_look_pause);
}

void CollectiveWatch::compare(const RankStatus& status, TimePoint now, std::vector<std::string>& notes) {
    std::optional<Holdup> found = compare_collectives(status, patience_);
    std::set<int> newcomers;
    Duration waited{};
    for (const RankTrace& trace : status.traces) {
        if (!has_waited_long(trace) || compared_.contains(trace.rank)) continue;
        newcomers.insert(trace.rank);
        waited = std::max(waited, trace.quiet_for);
    }
    if (!holdup_ && (!found || !found->finding)) {
        state_ = State::following;
        next_progress_look_ = now + std::max(patience_ / 2, shortest_look_pause);
        return;
    }
    state_ = State::stalled;
    next_progress_look_ = now + shortest_look_pause;
    compared_.insert(newcomers.begin(), newcomers.end());
    if (!found || !found->finding || newcomers.empty()) return;
    const WatchFinding finding = *found->finding;
    if (holdup_ && finding.kind == stalls_.back().finding.kind && finding.ranks == stalls_.back().finding.ranks) return;

    if (holdup_ && !holdup_->culprit_is_at_work) {
        stalls_.back().finding = finding;
    } else {
        // A wait for ranks that were training among themselves gives way to their own stall.
        if (holdup_) stalls_.back().ended = now - waited;
        if (stalls_.size() == most_stalls) stalls_.erase(stalls_.begin());
        stalls_.push_back({finding, now - waited});
    }
    stalled_ = std::move(newcomers);
    holdup_ = std::move(found);

    std::vector<std::string> lines{
        fmt::format("collectives have stood still for {}: {}", describe(whole_seconds(waited)), finding.headline),
        finding.details};
    if (finding.kind == WatchFinding::Kind::missing) {
        lines.emplace_back(
            "that is no fault if it is saving, compiling or evaluating, and dlaunch will say when it has passed; "
            "`dlaunchctl stacks` shows more");
    }
    notes.push_back(join(lines, "\n"));
}

bool CollectiveWatch::has_waited_long(const RankTrace& trace) const {
    return trace.waiting && trace.quiet_for >= patience_;
}

void CollectiveWatch::review_stall(const RankStatus& status, TimePoint now, std::vector<std::string>& notes) {
    // Ranks that have failed or give no answer show nothing either way.
    bool some_went_on = std::ranges::any_of(status.ranks, [&](const RankState& rank) {
        return rank.life == RankState::Life::exited && rank.exit_code == 0 && rank.signal == 0 &&
               stalled_.contains(rank.rank);
    });
    bool some_still_wait = false;
    bool more_wait = false;
    for (const RankTrace& trace : status.traces) {
        if (trace.number == whole_job) {
            if (trace.answered) (trace.quiet_for >= patience_ ? some_still_wait : some_went_on) = true;
            continue;
        }
        if (trace.answered && stalled_.contains(trace.rank))
            (has_waited_long(trace) ? some_still_wait : some_went_on) = true;
        more_wait |= has_waited_long(trace) && !compared_.contains(trace.rank);
    }
    if (some_went_on && !some_still_wait) {
        notes.push_back(end_stall(now));
        review_progress(status, now);
        return;
    }
    if (more_wait) {
        state_ = State::comparing;
        next_progress_look_ = now;
        return;
    }
    const Duration since_found = time_until(now, stalls_.back().began + patience_);
    next_progress_look_ = now + std::clamp(since_found / 8, shortest_look_pause, longest_stalled_pause);
}

std::string CollectiveWatch::end_stall(TimePoint now) {
    state_ = State::following;
    holdup_.reset();
    compared_.clear();
    stalls_.back().ended = now;
    return fmt::format("the stall has passed: collectives went on after {}",
                       describe(whole_seconds(time_until(now, stalls_.back().began))));
}

std::vector<std::string> CollectiveWatch::finish(TimePoint now) {
    std::vector<std::string> notes;
    if (!newly_slow_.empty() && patience_ > Duration::zero()) notes.push_back(tell_slow_ranks());
    if (holdup_) notes.push_back(end_stall(now));
    return notes;
}

std::vector<WatchFinding> CollectiveWatch::findings() const {
    std::vector<WatchFinding> findings;
    if (holdup_) findings.push_back(stalls_.back().finding);
    for (const auto& [rank, slow] : stragglers_.slow_ranks()) {
        if (!slow.until) findings.push_back(slow.finding());
    }
    return findings;
}

}  // namespace dlaunch
