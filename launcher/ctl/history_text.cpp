#include "launcher/ctl/history_text.hpp"

#include <algorithm>
#include <cmath>

#include "common/text.hpp"
#include "launcher/ctl/table.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t longest_cause = 1000;

std::string summary_line(const JobHistory& history) {
    const HistoryTotals& totals = history.totals;
    if (!history.is_timed) return "goodput unknown";
    if (totals.attempts == 0) return "no rank has been started";
    const std::string parts = describe_parts(totals.lost);
    return fmt::format(
        "goodput {} over {} and {}; {}{}", describe_goodput(totals), describe_span(totals.duration),
        count_of(totals.attempts, "attempt"),
        parts.empty() ? "no time lost" : fmt::format("{} lost ({})", describe_span(totals.lost.total()), parts),
        totals.paused > 0ms ? fmt::format("; {} in stalls that passed", describe_span(totals.paused)) : "");
}

/// Nothing for a table that has only its head.
std::string as_paragraph(std::vector<Row> rows) {
    return rows.size() > 1 ? '\n' + align(std::move(rows), longest_cause) : "";
}

}  // namespace

std::string describe_span(Duration time) {
    if (time < 1s) return fmt::format("{} ms", time.count());
    if (time < 1min)
        return fmt::format("{}{} s", time / 1s, time % 1s < 100ms ? "" : fmt::format(".{}", time % 1s / 100ms));
    const auto two_units = [&](Duration large, std::string_view name, Duration small, std::string_view small_name) {
        const auto rest = time % large / small;
        return fmt::format("{} {}{}", time / large, name, rest == 0 ? "" : fmt::format(" {} {}", rest, small_name));
    };
    if (time < 1h) return two_units(1min, "min", 1s, "s");
    return time < 24h ? two_units(1h, "h", 1min, "min") : two_units(24h, "d", 1h, "h");
}

std::string describe_moment(Duration time) {
    if (time < 1min) return time == 0ms ? "0" : describe_span(time);
    return fmt::format("{}{}:{:02}:{:02}", time < 24h ? "" : fmt::format("{} d ", time / 24h), time % 24h / 1h,
                       time % 1h / 1min, time % 1min / 1s);
}

std::string describe_goodput(const HistoryTotals& totals) {
    if (totals.goodput() == 1) return "100%";
    return fmt::format("{:.1f}%", std::min(totals.goodput() * 100, 99.9));
}

std::string describe_parts(const LostTime& lost) {
    std::vector<std::string> parts;
    for (const LostPart& part : lost_parts) {
        if (lost.*part.time > 0ms) parts.push_back(fmt::format("{} {}", describe_span(lost.*part.time), part.name));
    }
    return join(parts, ", ");
}

std::string describe_exit(const AttemptEntry& attempt) {
    return attempt.exit_code ? fmt::format("exit {}", *attempt.exit_code) : "running";
}

std::string describe_cause(const AttemptEntry& attempt) {
    return attempt.exception.empty() ? attempt.reason : fmt::format("{}: {}", attempt.reason, attempt.exception);
}

std::string_view describe_end(const StallEntry& stall, const AttemptEntry& attempt) {
    if (stall.passed) return "passed";
    return attempt.exit_code ? "did not pass" : "goes on";
}

std::string_view describe_end(const StragglerEntry& slow, const AttemptEntry& attempt) {
    if (slow.recovered) return "recovered";
    return attempt.exit_code ? "stayed slow" : "is slow";
}

std::string describe_delay(const StragglerEntry& slow) {
    return fmt::format("{} of {}", describe_span(slow.delay), describe_span(slow.step));
}

std::string describe_gaps(const JobHistory& history) {
    if (!history.is_timed)
        return "No times or earlier attempts are known: the job has yet to begin, its daemon is out of reach, or it "
               "has run under an older release.";
    const Unlisted unlisted = history.unlisted();
    std::vector<std::string> counts;
    if (unlisted.attempts > 0) counts.push_back(count_of(unlisted.attempts, "earlier attempt"));
    if (unlisted.stalls > 0) counts.push_back(count_of(unlisted.stalls, "stall"));
    if (unlisted.stragglers > 0) counts.push_back(count_of(unlisted.stragglers, "slow rank"));
    return counts.empty() ? "" : fmt::format("Counted in the totals, but not listed: {}.", join(counts, ", "));
}

std::string history_as_text(const ShownHistory& shown) {
    const JobHistory& history = shown.history;
    const auto time = [&](Duration span) { return history.is_timed ? describe_span(span) : ""; };
    std::vector<Row> attempts{{"ATTEMPT", "START", "TOOK", "NODES", "RANKS", "LOST", "END", "CAUSE"}};
    std::vector<Row> stalls{{"ATTEMPT", "START", "TOOK", "STALL", "END", "FINDING"}};
    std::vector<Row> stragglers{{"ATTEMPT", "START", "TOOK", "SLOW RANK", "HOST", "DELAY A STEP", "STEPS", "END"}};
    for (const AttemptEntry& attempt : history.attempts) {
        const std::string number = std::to_string(attempt.number);
        attempts.push_back({number, history.is_timed ? describe_moment(attempt.start) : "", time(attempt.duration),
                            std::to_string(attempt.nodes), std::to_string(attempt.world_size),
                            time(attempt.lost.total()), describe_exit(attempt), describe_cause(attempt)});
        for (const StallEntry& stall : attempt.stalls) {
            stalls.push_back({number, describe_moment(stall.start), time(stall.duration),
                              std::string{name_of(stall.kind)}, std::string{describe_end(stall, attempt)},
                              stall.headline});
        }
        for (const StragglerEntry& slow : attempt.stragglers) {
            stragglers.push_back({number, describe_moment(slow.start), time(slow.duration), std::to_string(slow.rank),
                                  slow.host, describe_delay(slow), std::to_string(slow.steps),
                                  std::string{describe_end(slow, attempt)}});
        }
    }
    const std::string gaps = describe_gaps(history);
    return fmt::format("job{}{}: {}\n{}\n{}{}{}{}{}", shown.job_id.empty() ? "" : " ", printable(shown.job_id),
                       printable(shown.state, longest_cause), summary_line(history), gaps, gaps.empty() ? "" : "\n",
                       as_paragraph(std::move(attempts)), as_paragraph(std::move(stalls)),
                       as_paragraph(std::move(stragglers)));
}

}  // namespace dlaunch
