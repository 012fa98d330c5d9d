#include "agent/watch/ras_tracker.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// A longer gap between two reports was a suspension, which is no wait.
constexpr Duration longest_counted_gap = 45s;
/// With these, a trace fits a message.
constexpr std::size_t most_communicators_traced = 48;

std::int64_t total_of(const RasCounts& counts) {
    return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

/// The operations of which there are more than in `common`. RAS does not say which of them came first.
std::string name_surplus(const RasCounts& counts, const RasCounts& common) {
    std::vector<std::string> names;
    for (std::size_t index = 0; index < counts.size(); ++index) {
        if (counts.at(index) > common.at(index)) names.emplace_back(ras_operations.at(index).name);
    }
    return join(names, " or ");
}

void lower_to(const RasCounts& counts, std::optional<RasCounts>& lowest) {
    if (!lowest) lowest = counts;
    std::ranges::transform(*lowest, counts, lowest->begin(), std::ranges::min);
}

}  // namespace

RasCounts RasTracker::Communicator::common_counts() const {
    std::optional<RasCounts> lowest;
    for (const auto& [process, member] : members) {
        if (member.answered) lower_to(member.counts, lowest);
    }
    return lowest.value_or(RasCounts{});
}

bool RasTracker::Communicator::is_uneven() const {
    return std::ranges::any_of(members, [common = common_counts()](const auto& entry) {
        return entry.second.answered && entry.second.counts != common;
    });
}

void RasTracker::note(const RasReport& report, TimePoint now) {
    const std::map<std::string, Communicator> before = std::exchange(communicators_, {});
    for (const RasCommunicator& given : report) {
        Communicator communicator{given.size};
        for (const RasMember& member : given.members) {
            const auto [entry, is_new] = communicator.members.try_emplace(member.process, member);
            if (!is_new) --communicator.size;
            if (total_of(member.counts) < total_of(entry->second.counts)) entry->second = member;
        }
        communicators_[given.hash] = std::move(communicator);
    }
    const std::optional<TimePoint> last = std::exchange(noted_, now);
    if (!last) return;
    if (has_moved_since(before)) {
        quiet_for_ = {};
        has_seen_progress_ = true;
        is_examined_ = false;
    } else {
        quiet_for_ += std::min(time_until(now, *last), longest_counted_gap);
    }
}

bool RasTracker::has_moved_since(const std::map<std::string, Communicator>& before) const {
    // A process that falls silent is no progress, but one that comes back is, and so is a new communicator.
    for (const auto& [hash, communicator] : communicators_) {
        const auto earlier = before.find(hash);
        if (earlier == before.end()) return true;
        for (const auto& [process, member] : communicator.members) {
            const auto then = earlier->second.members.find(process);
            if (member.answered && (then == earlier->second.members.end() || !then->second.answered ||
                                    then->second.counts != member.counts))
                return true;
        }
    }
    return false;
}

RankTrace RasTracker::summary(Duration patience) const {
    const bool is_uneven =
        std::ranges::any_of(communicators_, [](const auto& entry) { return entry.second.is_uneven(); });
    return {.number = whole_job,
            .answered = has_seen_progress_ || quiet_for_ >= patience,
            .quiet_for = quiet_for_,
            .waiting = is_uneven || (!communicators_.empty() && !is_examined_)};
}

std::vector<RankTrace> RasTracker::traces(Duration patience) {
    if (quiet_for_ == Duration::zero() || quiet_for_ < patience || communicators_.empty()) return {};
    is_examined_ = true;
    std::map<RasProcess, RankTrace> by_process;
    std::size_t traced = 0;
    for (const auto& [hash, communicator] : communicators_) {
        if (communicator.is_uneven() && traced++ < most_communicators_traced) add_traces(hash, by_process);
    }
    if (traced == 0) {
        const auto weight = [](const auto& entry) {
            const std::int64_t launched = total_of(entry.second.common_counts());
            return std::tuple{launched > 0, entry.second.size, launched};
        };
        add_traces(std::ranges::max_element(communicators_, {}, weight)->first, by_process);
    }
    std::vector<RankTrace> traces;
    traces.reserve(by_process.size());
    for (auto& [process, trace] : by_process) traces.push_back(std::move(trace));
    return traces;
}

void RasTracker::add_traces(const std::string& hash, std::map<RasProcess, RankTrace>& traces) const {
    const Communicator& communicator = communicators_.at(hash);
    const RasCounts common = communicator.common_counts();
    const bool is_uneven = communicator.is_uneven();
    bool some_are_silent = false;
    bool some_are_behind_all = false;
    std::optional<RasCounts> common_ahead;
    for (const auto& [process, member] : communicator.members) {
        some_are_silent |= !member.answered;
        some_are_behind_all |= member.answered && member.counts == common;
        if (member.answered && member.counts != common) lower_to(member.counts, common_ahead);
    }
    for (const auto& [process, member] : communicator.members) {
        RankTrace& trace = traces[process];
        trace.address = process.address;
        trace.pid = process.pid;
        trace.answered = member.answered;
        if (!member.answered) continue;
        trace.quiet_for = quiet_for_;
        if (trace.error.empty()) trace.error = member.error;
        // A job's only communicator needs no name, as PyTorch's default group has none.
        trace.groups.push_back({hash, communicators_.size() == 1 ? "default_pg" : "", communicator.size});

        Collective collective{.group = hash, .backend = "nccl", .number = total_of(common)};
        if (!is_uneven || some_are_silent) {
            // Ranks run ahead of their GPUs by different amounts, so one that is behind may wait for the silent too.
            trace.waiting |= is_uneven;
        } else if (member.counts == common) {
            collective.finished = true;
        } else {
            trace.waiting = true;
            ++collective.number;
            // Only where counts cross does it matter that members have launched different things.
            collective.operation =
                name_surplus(some_are_behind_all ? common_ahead.value_or(common) : member.counts, common);
        }
        trace.collectives.push_back(std::move(collective));
    }
}

}  // namespace dlaunch
