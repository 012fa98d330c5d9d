#include "common/protocol/history.hpp"

#include <algorithm>

#include "common/protocol/job_messages.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {

Duration LostTime::total() const {
    Duration sum{};
    for (const LostPart& part : lost_parts) sum += this->*part.time;
    return sum;
}

LostTime& LostTime::operator+=(const LostTime& more) {
    for (const LostPart& part : lost_parts) this->*part.time += more.*part.time;
    return *this;
}

void StallCounts::add(WatchFinding::Kind kind) {
    for (const StallKind& each : stall_kinds) this->*each.count += each.kind == kind ? 1 : 0;
}

std::int64_t StallCounts::total() const {
    std::int64_t sum = 0;
    for (const StallKind& each : stall_kinds) sum += this->*each.count;
    return sum;
}

StallCounts& StallCounts::operator+=(const StallCounts& more) {
    for (const StallKind& each : stall_kinds) this->*each.count += more.*each.count;
    return *this;
}

double HistoryTotals::goodput() const {
    if (attempts == 0) return 0;
    const auto whole = static_cast<double>(std::max(duration, 1ms).count());
    return std::clamp(1 - static_cast<double>(lost.total().count()) / whole, 0.0, 1.0);
}

HistoryTotals& HistoryTotals::operator+=(const HistoryTotals& more) {
    duration += more.duration;
    lost += more.lost;
    paused += more.paused;
    attempts += more.attempts;
    stalls += more.stalls;
    stragglers += more.stragglers;
    return *this;
}

std::size_t JobHistory::cut_to(std::size_t most_bytes) {
    std::size_t bytes = 0;
    auto first_kept = attempts.end();
    for (; first_kept != attempts.begin(); --first_kept) {
        const std::size_t more = wire_bytes(*(first_kept - 1));
        if (bytes + more > most_bytes) break;
        bytes += more;
    }
    attempts.erase(attempts.begin(), first_kept);
    return bytes;
}

Unlisted JobHistory::unlisted() const {
    Unlisted rest{totals.attempts - std::ssize(attempts), totals.stalls.total(), totals.stragglers};
    for (const AttemptEntry& attempt : attempts) {
        rest.stalls -= std::ssize(attempt.stalls);
        rest.stragglers -= std::ssize(attempt.stragglers);
    }
    return rest;
}

void set_outcome(AttemptEntry& attempt, const Verdict& verdict) {
    attempt.exit_code = verdict.exit_code;
    attempt.reason = truncated(verdict.reason.substr(0, verdict.reason.find('\n')) + early_exit_remark(verdict), 500);
    if (const auto& culprit = verdict.details.culprit) {
        attempt.rank = culprit->rank;
        attempt.host = truncated(culprit->host, 255);
        attempt.exception = truncated(culprit->evidence.exception, 200);
    }
}

}  // namespace dlaunch
