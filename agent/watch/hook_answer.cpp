#include "agent/watch/hook_answer.hpp"

#include <algorithm>
#include <span>

#include "agent/watch/python_stack.hpp"
#include "common/json.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

// Not Json, whose objects copy their values as they grow: a deep one would overflow the stack.
using Answer = nlohmann::json;

// With these, the largest trace fits a message.
constexpr std::size_t most_process_groups = 64;
constexpr std::size_t most_collectives = 48;
constexpr std::size_t most_sequences = 8;
constexpr std::size_t longest_name = 60;

/// The start of a list, which may be absent.
std::span<const Answer> items(const Answer& object, const char* key, std::size_t most) {
    if (!object.contains(key)) return {};
    const auto& all = object.at(key).get_ref<const Answer::array_t&>();
    return std::span{all}.first(std::min(all.size(), most));
}

std::string name_at(const Answer& object, const char* key) {
    return truncated(object.at(key).get_ref<const std::string&>(), longest_name);
}

Duration as_duration(std::int64_t milliseconds) {
    return Duration{std::clamp<std::int64_t>(milliseconds, 0, longest_duration.count())};
}

Collective read_collective(const Answer& given) {
    std::vector<PythonFrame> frames;
    for (const Answer& frame : items(given, "frames", SIZE_MAX)) {
        frames.push_back({frame.at("name").get<std::string>(), frame.at("filename").get<std::string>(),
                          std::to_string(frame.at("line").get<int>())});
    }
    const int peer = given.value("peer", -1);
    return {.group = name_at(given, "group"),
            .backend = name_at(given, "backend"),
            .number = given.at("number").get<std::int64_t>(),
            .operation = name_at(given, "operation"),
            .tensors = name_at(given, "tensors"),
            .elements = given.at("elements").get<std::int64_t>(),
            .finished = given.at("finished").get<bool>(),
            .is_message = given.at("p2p").get<bool>(),
            .peer = peer < 0 ? std::nullopt : std::optional{peer},
            .place = PythonStack{std::move(frames)}.place()};
}

Arrivals read_arrivals(const Answer& given, std::size_t most, std::int64_t wall_now_ms) {
    Arrivals arrivals{.group = name_at(given, "group"),
                      .backend = name_at(given, "backend"),
                      .group_size = given.at("size").get<int>(),
                      .first_number = given.at("first_number").get<std::int64_t>()};
    std::optional<std::int64_t> before;
    for (const Answer& item : items(given, "times_ms", most)) {
        const std::int64_t time = std::clamp(item.get<std::int64_t>(), before.value_or(0), wall_now_ms);
        if (before) {
            arrivals.gaps.push_back(as_duration(time - *before));
        } else {
            arrivals.first_age = as_duration(wall_now_ms - time);
        }
        before = time;
    }
    for (const Answer& end : items(given, "step_ends", most)) arrivals.step_ends.push_back(end.get<int>());
    return arrivals;
}

RankTrace read_trace(const Answer& given, std::int64_t wall_now_ms) {
    RankTrace trace{.number = given.at("rank").get<int>(),
                    .answered = true,
                    .quiet_for = as_duration(given.value("quiet_ms", std::int64_t{0})),
                    .waiting = given.at("waiting").get<bool>(),
                    .blocked_percent = given.value("blocked_percent", 0),
                    .cost = as_duration(given.value("cost_ms", std::int64_t{0}))};
    for (const Answer& group : items(given, "groups", most_process_groups))
        trace.groups.push_back({name_at(group, "name"), name_at(group, "description"), group.at("size").get<int>()});
    for (const Answer& collective : items(given, "collectives", most_collectives))
        trace.collectives.push_back(read_collective(collective));
    const std::span sequences = items(given, "arrivals", most_sequences);
    for (const Answer& arrivals : sequences)
        trace.arrivals.push_back(read_arrivals(arrivals, most_arrivals / sequences.size(), wall_now_ms));
    return trace;
}

}  // namespace

std::optional<RankTrace> parse_trace(std::string_view answer, std::int64_t wall_now_ms) {
    constexpr std::string_view mark = "\ntrace ";
    const std::size_t start = answer.rfind(mark);
    if (start == std::string_view::npos) return std::nullopt;
    answer.remove_prefix(start + mark.size());
    try {
        return read_trace(Answer::parse(answer.substr(0, answer.find('\n'))), wall_now_ms);
    } catch (const Answer::exception&) {
        return std::nullopt;
    }
}

std::optional<RankTrace> read_last_trace(const std::filesystem::path& file) {
    const std::string text = is_file(file) ? read_file(file).value_or("") : "";
    std::optional<RankTrace> trace = parse_trace(text, wall_clock_ms());
    if (!trace) return std::nullopt;
    const PythonStack stack = PythonStack::parse(text);
    trace->stack = stack.text();
    trace->place = stack.place();
    return trace;
}

}  // namespace dlaunch
