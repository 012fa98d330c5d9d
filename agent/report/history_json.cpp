#include "agent/report/history_json.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <map>

#include "common/text.hpp"

namespace dlaunch {
namespace {

Json describe_loss(const LostTime& lost) {
    Json json = Json::object();
    for (const LostPart& part : lost_parts) json[fmt::format("{}_ms", part.name)] = (lost.*part.time).count();
    return json;
}

Json describe_stall(const StallEntry& stall) {
    return {{"verdict", name_of(stall.kind)},
            {"ranks", stall.ranks},
            {"headline", stall.headline},
            {"start_ms", stall.start.count()},
            {"duration_ms", stall.duration.count()},
            {"passed", stall.passed}};
}

Json describe_straggler(const StragglerEntry& slow, int attempt) {
    return {{"rank", slow.rank},
            {"host", slow.host},
            {"attempt", attempt},
            {"delay_ms", slow.delay.count()},
            {"step_ms", slow.step.count()},
            {"steps", slow.steps},
            {"start_ms", slow.start.count()},
            {"duration_ms", slow.duration.count()},
            {"recovered", slow.recovered}};
}

Json describe_attempt(const AttemptEntry& attempt, bool is_timed) {
    const auto timed = [&](Json value) { return is_timed ? std::move(value) : Json{}; };
    const Json cause{
        {"rank", or_null(attempt.rank)}, {"host", or_null(attempt.host)}, {"exception", or_null(attempt.exception)}};
    Json stalls = Json::array();
    for (const StallEntry& stall : attempt.stalls) stalls.push_back(describe_stall(stall));
    return {{"attempt", attempt.number},
            {"exit_code", or_null(attempt.exit_code)},
            {"reason", or_null(attempt.reason)},
            {"cause", attempt.rank || !attempt.host.empty() ? cause : Json{}},
            {"nodes", attempt.nodes},
            {"world_size", attempt.world_size},
            {"start_ms", timed(attempt.start.count())},
            {"duration_ms", timed(attempt.duration.count())},
            {"lost_ms", timed(attempt.lost.total().count())},
            {"lost", timed(describe_loss(attempt.lost))},
            {"stalls", stalls}};
}

Json describe_totals(const JobHistory& history) {
    const HistoryTotals& totals = history.totals;
    const Unlisted unlisted = history.unlisted();
    Json stalls = Json::object();
    for (const StallKind& each : stall_kinds) stalls[std::string{name_of(each.kind)}] = totals.stalls.*each.count;
    return {{"started_at_ms", totals.attempts > 0 ? Json(history.started_ms) : Json{}},
            {"duration_ms", totals.duration.count()},
            {"lost_ms", totals.lost.total().count()},
            {"lost", describe_loss(totals.lost)},
            {"paused_ms", totals.paused.count()},
            {"attempts", totals.attempts},
            {"stalls", stalls},
            {"stragglers", totals.stragglers},
            {"dropped",
             {{"attempts", unlisted.attempts}, {"stalls", unlisted.stalls}, {"stragglers", unlisted.stragglers}}}};
}

// A file may have been edited, so numbers are kept where no sum of them can overflow. Null reads as zero or empty.

std::int64_t read_number(const ReadJson& value, std::int64_t most = std::int64_t{1} << 48U) {
    return value.is_null() ? 0 : std::llround(std::clamp(value.get<double>(), 0.0, static_cast<double>(most)));
}

int read_int(const ReadJson& value) { return static_cast<int>(read_number(value, INT_MAX)); }
std::optional<int> read_optional(const ReadJson& value) {
    return value.is_null() ? std::nullopt : std::optional{read_int(value)};
}
Duration read_time(const ReadJson& value) { return Duration{read_number(value, 2 * longest_duration.count())}; }
std::string read_text(const ReadJson& value) { return value.is_null() ? "" : value.get<std::string>(); }
const ReadJson::array_t& read_list(const ReadJson& value) { return value.get_ref<const ReadJson::array_t&>(); }

LostTime read_loss(const ReadJson& json) {
    LostTime lost;
    if (json.is_null()) return lost;
    for (const LostPart& part : lost_parts) lost.*part.time = read_time(json.at(fmt::format("{}_ms", part.name)));
    return lost;
}

StallEntry read_stall(const ReadJson& json) {
    const std::string verdict = read_text(json.at("verdict"));
    const auto* const known =
        std::ranges::find(stall_kinds, verdict, [](const StallKind& each) { return name_of(each.kind); });
    // A later release may have more verdicts. Any number past this one's is called "unknown".
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
    StallEntry stall{.kind = known == stall_kinds.end() ? static_cast<WatchFinding::Kind>(INT_MAX) : known->kind,
                     .headline = read_text(json.at("headline")),
                     .start = read_time(json.at("start_ms")),
                     .duration = read_time(json.at("duration_ms")),
                     .passed = json.at("passed").get<bool>()};
    for (const ReadJson& rank : read_list(json.at("ranks"))) stall.ranks.push_back(read_int(rank));
    return stall;
}

StragglerEntry read_straggler(const ReadJson& json) {
    return {.rank = read_int(json.at("rank")),
            .host = read_text(json.at("host")),
            .delay = read_time(json.at("delay_ms")),
            .step = read_time(json.at("step_ms")),
            .steps = read_number(json.at("steps")),
            .start = read_time(json.at("start_ms")),
            .duration = read_time(json.at("duration_ms")),
            .recovered = json.at("recovered").get<bool>()};
}

AttemptEntry read_attempt(const ReadJson& json) {
    AttemptEntry attempt{.number = read_int(json.at("attempt")),
                         .start = read_time(json.at("start_ms")),
                         .duration = read_time(json.at("duration_ms")),
                         .nodes = read_int(json.at("nodes")),
                         .world_size = read_int(json.at("world_size")),
                         .exit_code = read_optional(json.at("exit_code")),
                         .reason = read_text(json.at("reason")),
                         .lost = read_loss(json.at("lost"))};
    if (const ReadJson& cause = json.at("cause"); !cause.is_null()) {
        attempt.rank = read_optional(cause.at("rank"));
        attempt.host = read_text(cause.at("host"));
        attempt.exception = read_text(cause.at("exception"));
    }
    for (const ReadJson& stall : read_list(json.at("stalls"))) attempt.stalls.push_back(read_stall(stall));
    return attempt;
}

HistoryTotals read_totals(const ReadJson& json) {
    HistoryTotals totals{.duration = read_time(json.at("duration_ms")),
                         .lost = read_loss(json.at("lost")),
                         .paused = read_time(json.at("paused_ms")),
                         .attempts = read_number(json.at("attempts")),
                         .stragglers = read_number(json.at("stragglers"))};
    for (const StallKind& each : stall_kinds)
        totals.stalls.*each.count = read_number(json.at("stalls").at(std::string{name_of(each.kind)}));
    return totals;
}

}  // namespace

void add_history(const JobHistory& history, Json& document) {
    Json stragglers = Json::array();
    Json attempts = Json::array();
    for (const AttemptEntry& attempt : history.attempts) {
        attempts.push_back(describe_attempt(attempt, history.is_timed));
        for (const StragglerEntry& slow : attempt.stragglers)
            stragglers.push_back(describe_straggler(slow, attempt.number));
    }
    document["stragglers"] = std::move(stragglers);
    document["history"] = std::move(attempts);
    document["goodput"] = history.is_timed ? Json(std::round(history.totals.goodput() * 1e6) / 1e6) : Json{};
    document["history_totals"] = history.is_timed ? describe_totals(history) : Json{};
}

JobHistory read_history(const ReadJson& document) {
    JobHistory history;
    std::map<int, std::size_t> position_by_number;
    for (const ReadJson& attempt : read_list(document.at("history"))) {
        history.attempts.push_back(read_attempt(attempt));
        position_by_number[history.attempts.back().number] = history.attempts.size() - 1;
    }
    for (const ReadJson& slow : read_list(document.at("stragglers"))) {
        const auto found = position_by_number.find(read_int(slow.at("attempt")));
        if (found != position_by_number.end())
            history.attempts[found->second].stragglers.push_back(read_straggler(slow));
    }
    const ReadJson& totals = document.at("history_totals");
    history.is_timed = !totals.is_null();
    if (!history.is_timed) return history;
    history.started_ms = read_number(totals.at("started_at_ms"));
    history.totals = read_totals(totals);
    return history;
}

}  // namespace dlaunch
