#include "agent/report/report.hpp"

#include <algorithm>
#include <csignal>

#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_lines = 24;
constexpr std::size_t most_quoted_lines = 14;
constexpr std::size_t most_groups = 3;

/// The end of a traceback, around its exception, or the last lines of anything else.
void add_excerpt(const RankEvidence& evidence, std::vector<std::string>& lines) {
    if (evidence.excerpt.empty()) return;
    const std::vector<std::string> all = split(evidence.excerpt, '\n');
    const auto exception = static_cast<std::size_t>(std::ranges::find(all, evidence.exception) - all.begin());
    const bool is_traceback = exception < all.size();
    const std::size_t end = std::min(all.size(), std::max(exception + 5, most_quoted_lines));
    const std::size_t begin = end - std::min(end, is_traceback ? most_quoted_lines : most_quoted_lines / 2);
    if (begin > 0 && is_traceback) lines.emplace_back("  | ...");
    for (std::size_t index = begin; index < end; ++index)
        lines.push_back("  | " + printable(all[index], index == exception ? 400 : 200));
}

void add_others(const FailureEvidence& details, std::vector<std::string>& lines) {
    if (const auto& victim = details.first_victim) {
        const std::string& exception = victim->evidence.exception;
        lines.push_back(fmt::format("rank {} on {} was the first to give up, and {}{}{}", victim->rank,
                                    printable(victim->host), describe_end(victim->exit_code, victim->signal),
                                    exception.empty() ? "" : ": ", printable(exception, 300)));
    }
    int left_out = 0;
    for (std::size_t index = 0; index < details.failed.size(); ++index) {
        const RankGroup& group = details.failed[index];
        if (index >= most_groups) {
            left_out += std::clamp(group.count, 0, 1 << 24);
        } else {
            lines.push_back(fmt::format("{}{}{}", group.count == 1 ? "rank " : "ranks ", printable(group.ranks, 1000),
                                        group.like_culprit ? " failed alike" : ": " + printable(group.how, 160)));
        }
    }
    if (details.left_early)
        lines.push_back(fmt::format(
            "rank {} had exited 0, and may be the peer that is gone; all ranks must run the same collectives",
            *details.left_early));
    std::vector<std::string> counts;
    if (left_out > 0) counts.push_back(fmt::format("{} more failed in other ways", left_out));
    if (details.lost_peer > 0) counts.push_back(count_of(details.lost_peer, "rank") + " only lost a peer");
    if (details.stopped > 0)
        counts.push_back(fmt::format("{}{} stopped", count_of(details.stopped, "other rank"),
                                     details.stopped == 1 ? " was" : " were"));
    if (!counts.empty() && (details.culprit || left_out > 0 || details.lost_peer > 0))
        lines.push_back(join(counts, "; "));
}

std::string milliseconds(std::int64_t microseconds) {
    return fmt::format("{}.{}", microseconds / 1000, microseconds / 100 % 10);
}

}  // namespace

std::vector<std::string> describe_evictions(const std::vector<Eviction>& evicted) {
    constexpr std::size_t most_in_full = 2;
    std::vector<std::string> lines;
    std::vector<std::string> others;
    for (std::size_t index = 0; index < evicted.size(); ++index) {
        const Eviction& eviction = evicted[index];
        if (index + most_in_full < evicted.size()) {
            others.push_back(printable(eviction.host));
            continue;
        }
        lines.push_back(fmt::format("evicted {}: {}", printable(eviction.host), printable(eviction.reason)));
        if (!eviction.evidence.empty()) lines.push_back("  " + printable(eviction.evidence.back(), 400));
    }
    if (!others.empty()) lines.push_back("evicted earlier: " + list_some(others));
    return lines;
}

std::string report_as_text(const Verdict& verdict, const Progress& progress) {
    const FailureEvidence& details = verdict.details;
    std::vector<std::string> lines = split(verdict.reason, '\n');
    std::string logs = progress.logs;
    if (const auto& culprit = details.culprit) {
        const RankEvidence& evidence = culprit->evidence;
        if (!evidence.memory.empty()) lines.push_back(printable(evidence.memory, 300));
        add_excerpt(evidence, lines);
        if (const std::string_view hint = hint_for(evidence.excerpt); !hint.empty())
            lines.push_back(fmt::format("hint: {}", hint));
        if (culprit->signal == SIGUSR1 || culprit->signal == SIGUSR2)
            lines.emplace_back(
                "hint: that signal asks for a checkpoint, and ends a rank that has no handler for it; in a "
                "script, start the program with `exec`");
        if (!evidence.logs.empty()) logs = fmt::format("{}:{}", culprit->host, evidence.logs);
    }
    if (details.finding && !details.finding->details.empty()) {
        for (const std::string& line : split(details.finding->details, '\n')) lines.push_back(printable(line, 1000));
    }
    if (!details.stacks.empty()) {
        for (const std::string& line : split(details.stacks, '\n')) lines.push_back(printable(line, 1000));
    }
    // The evidence gives way to the counts of the other ranks, and to the line on the logs.
    std::vector<std::string> others;
    add_others(details, others);
    extend(others, describe_evictions(verdict.evicted));
    const std::size_t room = most_lines - 1 - others.size();
    if (lines.size() > room && (details.culprit || !details.stacks.empty())) {
        const std::int64_t left_out = std::ssize(lines) - static_cast<std::int64_t>(room - 1);
        lines.resize(room - 1);
        lines.push_back(fmt::format("... {}; --report FILE keeps them", count_of(left_out, "more line")));
    }
    extend(lines, others);
    if (!logs.empty()) lines.push_back("logs: " + printable(logs, 1000));
    return join(lines, "\n");
}

std::string describe(const std::vector<Phase>& phases) {
    std::int64_t total = 0;
    std::vector<std::string> parts;
    for (const Phase& phase : phases) {
        total += phase.microseconds;
        parts.push_back(fmt::format("{} {}", phase.name, milliseconds(phase.microseconds)));
    }
    return fmt::format("{} ms: {}", milliseconds(total), join(parts, ", "));
}

}  // namespace dlaunch
