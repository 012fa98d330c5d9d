#include "launcher/ctl/history_page.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <map>

#include "common/text.hpp"
#include "launcher/ctl/table.hpp"

namespace dlaunch {
namespace {

/// Further slow ranks share a lane.
constexpr std::size_t most_slow_lanes = 8;
constexpr std::int64_t most_ticks = 8;

/// Makes any bytes plain text, in an element or in a quoted attribute.
std::string escaped(std::string_view text) {
    std::string safe;
    for (const char letter : printable(text, 2000))
        safe += contains("&<>\"'", {&letter, 1}) ? fmt::format("&#{};", int{letter}) : std::string{letter};
    return safe;
}

/// Others' text, whose direction of writing stays its own.
std::string isolated(std::string_view text) { return fmt::format("<bdi>{}</bdi>", escaped(text)); }

bool has_failed(const AttemptEntry& attempt) { return attempt.exit_code.value_or(0) != 0; }

/// Maps the times from `from` to `to` onto the width of a drawing.
struct Scale {
    Duration from{};
    Duration to{};

    [[nodiscard]] double percent(Duration time) const {
        const auto whole = static_cast<double>(std::max(to - from, 1ms).count());
        return std::clamp(100 * static_cast<double>((time - from).count()) / whole, 0.0, 100.0);
    }

    /// `top` is in percent too.
    [[nodiscard]] std::string bar(std::string_view kind, Duration start, Duration length, int top = 0) const {
        return fmt::format(R"(<rect class="{}" x="{:.4f}%" width="{:.4f}%" y="{}%" height="{}%"/>)", kind,
                           percent(start), percent(start + length) - percent(start), top, 100 - top);
    }
};

/// Shapes that lead to a row of a table, and explain themselves under the pointer.
std::string linked(std::string_view row_id, std::string_view tip, std::string_view shapes) {
    return fmt::format("<a href=\"#{}\"><title>{}</title>{}</a>\n", row_id, escaped(tip), shapes);
}

/// An attempt's time, part after part, and the wait that followed it.
std::string attempt_bars(const AttemptEntry& attempt, const Scale& scale, int top) {
    const LostTime& lost = attempt.lost;
    const Duration working = attempt.duration - lost.starting - lost.stalled - lost.stopping;
    std::string bars;
    Duration start = attempt.start;
    for (const auto& [kind, length] : {std::pair{"starting", lost.starting},
                                       {"working", working},
                                       {"stalled", lost.stalled},
                                       {"stopping", lost.stopping},
                                       {"waiting", lost.waiting}}) {
        if (length <= 0ms) continue;
        bars += scale.bar(kind, start, length, top);
        start += length;
    }
    return bars;
}

std::string attempt_shapes(const AttemptEntry& attempt, const Scale& scale) {
    constexpr int room_for_marks = 24;
    std::string shapes = attempt_bars(attempt, scale, room_for_marks);
    if (has_failed(attempt))
        shapes += fmt::format(R"(<line class="failure" x1="{0:.4f}%" x2="{0:.4f}%" y1="0" y2="{1}%"/>)",
                              scale.percent(attempt.start + attempt.duration), room_for_marks);
    const std::string cause = describe_cause(attempt);
    return linked(fmt::format("attempt-{}", attempt.number),
                  fmt::format("attempt {}, {}: {}", attempt.number, describe_span(attempt.duration),
                              cause.empty() ? describe_exit(attempt) : cause),
                  shapes);
}

std::string draw_axis(const Scale& scale) {
    constexpr std::array<Duration, 24> steps{1ms,  5ms,  20ms, 50ms,  100ms, 200ms, 500ms, 1s, 2s,  5s,  10s, 30s,
                                             1min, 2min, 5min, 10min, 30min, 1h,    2h,    6h, 12h, 24h, 48h, 7 * 24h};
    const Duration least = (scale.to - scale.from) / most_ticks;
    const auto* const fitting = std::ranges::upper_bound(steps, least);
    const Duration step = fitting != steps.end() ? *fitting : steps.back() * (least / steps.back() + 1);
    std::string ticks;
    for (Duration time = (scale.from + step - 1ms) / step * step; time <= scale.to; time += step) {
        const double place = scale.percent(time);
        const std::string_view inner_anchor = place > 96 ? "end" : "middle";
        ticks += fmt::format(
            R"(<line x1="{0:.4f}%" x2="{0:.4f}%" y1="-8" y2="-2"/><text x="{0:.4f}%" y="12" text-anchor="{1}">{2}</text>)",
            place, place < 4 ? "start" : inner_anchor, describe_moment(time));
    }
    return ticks;
}

std::string draw_legend(const JobHistory& history) {
    const HistoryTotals& totals = history.totals;
    const auto item = [](std::string_view kind, std::string_view name, Duration time) {
        return fmt::format(R"(<li class="{}">{} <span>{}</span></li>)", kind, name, describe_span(time));
    };
    std::string items = item("working", "working", std::max(totals.duration - totals.lost.total(), 0ms));
    for (const LostPart& part : lost_parts) {
        if (totals.lost.*part.time > 0ms) items += item(part.name, part.name, totals.lost.*part.time);
    }
    if (totals.paused > 0ms) items += item("passed", "stalls that passed, counted as working", totals.paused);
    if (std::ranges::any_of(history.attempts, has_failed)) items += R"(<li class="failure">an attempt failed</li>)";
    return fmt::format("<ul>{}</ul>", items);
}

std::string stall_id(const AttemptEntry& attempt, const StallEntry& stall) {
    return fmt::format("stall-{}-{}", attempt.number, &stall - attempt.stalls.data());
}

std::string slow_id(const AttemptEntry& attempt, const StragglerEntry& slow) {
    return fmt::format("slow-{}-{}", attempt.number, slow.rank);
}

std::string draw_timeline(const JobHistory& history) {
    const Scale scale{history.attempts.front().start, history.totals.duration};
    std::string attempts;
    std::string stalls;
    std::map<int, std::string> by_slow_rank;
    std::string other_slow_ranks;
    for (const AttemptEntry& attempt : history.attempts) {
        attempts += attempt_shapes(attempt, scale);
        for (const StallEntry& stall : attempt.stalls) {
            stalls +=
                linked(stall_id(attempt, stall), fmt::format("{}: {}", describe_span(stall.duration), stall.headline),
                       scale.bar(stall.passed ? "passed" : "stalled", stall.start, stall.duration));
        }
        for (const StragglerEntry& slow : attempt.stragglers) {
            const bool has_lane = by_slow_rank.contains(slow.rank) || by_slow_rank.size() < most_slow_lanes;
            (has_lane ? by_slow_rank[slow.rank] : other_slow_ranks) +=
                linked(slow_id(attempt, slow),
                       fmt::format("rank {} on {}: {} a step", slow.rank, slow.host, describe_delay(slow)),
                       scale.bar("slow", slow.start, slow.duration));
        }
    }
    const auto lane = [](std::string_view label, std::string_view attribute, const std::string& shapes) {
        return shapes.empty()
                   ? ""
                   : fmt::format("<span>{0}</span><svg {1} aria-label=\"{0}\">\n{2}</svg>\n", label, attribute, shapes);
    };
    std::string lanes =
        lane("Attempts", R"(id="lane-attempts")", attempts) + lane("Stalls", R"(id="lane-stalls")", stalls);
    for (const auto& [rank, shapes] : by_slow_rank)
        lanes += lane(fmt::format("Rank {} slow", rank), R"(class="lane-slow")", shapes);
    lanes +=
        lane("Others slow", R"(class="lane-slow")", other_slow_ranks) + lane("Time", R"(id="axis")", draw_axis(scale));
    return fmt::format("<section><h2>Timeline</h2><div id=\"timeline\">\n{}</div>{}</section>\n", lanes,
                       draw_legend(history));
}

/// The cells are HTML. `text` is others' own, and takes the rest of the row.
std::string table_row(std::string_view id, const Row& cells, std::string_view text) {
    return fmt::format("<tr id=\"{}\"><td>{}</td><td class=\"text\">{}</td></tr>\n", id, join(cells, "</td><td>"),
                       isolated(text));
}

std::string table_section(std::string_view title, const Row& heads, const std::string& rows) {
    if (rows.empty()) return {};
    return fmt::format(
        "<section><h2>{}</h2><table><thead><tr><th>{}</th></tr></thead><tbody>\n{}</tbody></table></section>\n", title,
        join(heads, "</th><th>"), rows);
}

std::string attempt_row(const AttemptEntry& attempt, bool is_timed) {
    const auto time = [&](Duration span) { return is_timed ? describe_span(span) : "?"; };
    const Scale own{attempt.start, attempt.start + attempt.duration + attempt.lost.waiting};
    return table_row(
        fmt::format("attempt-{}", attempt.number),
        {std::to_string(attempt.number), is_timed ? describe_moment(attempt.start) : "?", time(attempt.duration),
         std::to_string(attempt.nodes), std::to_string(attempt.world_size),
         fmt::format("<svg><title>{}</title>{}</svg>", describe_parts(attempt.lost), attempt_bars(attempt, own, 0)),
         time(attempt.lost.total()),
         fmt::format("<span{}>{}</span>", has_failed(attempt) ? R"( class="failed")" : "", describe_exit(attempt))},
        describe_cause(attempt));
}

std::string draw_tables(const JobHistory& history) {
    std::string attempts;
    std::string stalls;
    std::string stragglers;
    for (const AttemptEntry& attempt : history.attempts) {
        const std::string number = std::to_string(attempt.number);
        attempts += attempt_row(attempt, history.is_timed);
        for (const StallEntry& stall : attempt.stalls) {
            stalls += table_row(stall_id(attempt, stall),
                                {number, describe_moment(stall.start), describe_span(stall.duration),
                                 std::string{name_of(stall.kind)}, std::string{describe_end(stall, attempt)}},
                                stall.headline);
        }
        for (const StragglerEntry& slow : attempt.stragglers) {
            stragglers +=
                table_row(slow_id(attempt, slow),
                          {number, describe_moment(slow.start), describe_span(slow.duration), std::to_string(slow.rank),
                           describe_delay(slow), std::to_string(slow.steps), std::string{describe_end(slow, attempt)}},
                          slow.host);
        }
    }
    // The attempts come last, since there may be hundreds.
    return table_section("Stalls", {"Attempt", "Start", "Took", "Verdict", "End", "Finding"}, stalls) +
           table_section("Slow ranks", {"Attempt", "Start", "Took", "Rank", "Delay a step", "Steps", "End", "Host"},
                         stragglers) +
           table_section("Attempts", {"Attempt", "Start", "Took", "Nodes", "Ranks", "Its time", "Lost", "End", "Cause"},
                         attempts);
}

std::string draw_figures(const HistoryTotals& totals) {
    std::string figures;
    for (const auto& [name, value] : {std::pair{"Goodput", describe_goodput(totals)},
                                      {"Time", describe_span(totals.duration)},
                                      {"Lost", describe_span(totals.lost.total())},
                                      {"Attempts", std::to_string(totals.attempts)},
                                      {"Stalls", std::to_string(totals.stalls.total())},
                                      {"Slow ranks", std::to_string(totals.stragglers)}})
        figures += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
    return fmt::format("<dl>{}</dl>\n", figures);
}

std::string describe_start(const JobHistory& history) {
    constexpr std::int64_t year_9999 = 253'370'764'800;
    if (!history.is_timed) return {};
    if (history.totals.attempts == 0) return "; no rank has been started";
    const std::time_t seconds = std::clamp<std::int64_t>(history.started_ms / 1000, 0, year_9999);
    // fmt's own dates need a part of its library that is not compiled in.
    std::tm parts{};
    std::array<char, 64> text{};
    return {text.data(),
            std::strftime(text.data(), text.size(), "; its first attempt began on %Y-%m-%d at %H:%M:%S UTC",
                          ::gmtime_r(&seconds, &parts))};
}

}  // namespace

std::string history_as_page(const ShownHistory& shown) {
    const JobHistory& history = shown.history;
    std::string body =
        fmt::format("<h1>{}</h1>\n", shown.job_id.empty() ? "A job's history" : "Job " + isolated(shown.job_id));
    if (!shown.program.empty()) body += fmt::format("<p id=\"program\">{}</p>\n", isolated(shown.program));
    body += fmt::format("<p>{}{}</p>\n", isolated(shown.state), describe_start(history));
    if (const std::string gaps = describe_gaps(history); !gaps.empty()) body += fmt::format("<p>{}</p>\n", gaps);
    if (history.is_timed) body += draw_figures(history.totals);
    if (history.is_timed && !history.attempts.empty()) body += draw_timeline(history);
    return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}{}dlaunch history</title>
<style>
{}</style>
</head>
<body>
{}{}<p>Goodput is the share of the job's time in which ranks could work. Work that a restart did again since the last
checkpoint counts as work, because dlaunch cannot see it.</p>
</body>
</html>
)",
                       escaped(shown.job_id), shown.job_id.empty() ? "" : ": ", history_style(), body,
                       draw_tables(history));
}

}  // namespace dlaunch
