#include "rendezvousd/diagnosis/stack_groups.hpp"

#include <algorithm>
#include <map>

#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

using Life = RankState::Life;

/// Words for a rank's state; empty if its stack says enough.
std::string condition(const RankState& rank) {
    if (rank.life == Life::exited)
        return rank.exit_code == 0 && rank.signal == 0 ? "exited 0" : describe_end(rank.exit_code, rank.signal);
    if (rank.life == Life::unknown) return "did not answer";
    return rank.stack.empty() ? "did not start yet" : "";
}

std::string summarize(const StackGroup& group) {
    const std::string who =
        group.ranks.size() <= 3 ? name_ranks(group.ranks) : count_of(std::ssize(group.ranks), "rank");
    const std::string& top = group.frames.front();
    if (!group.has_stack) return fmt::format("{} {}", who, top);
    return fmt::format("{}{} in {}", who, group.example.life == Life::stopped ? " stopped" : "",
                       top.starts_with('<') ? top : top.substr(0, top.find(" (")));
}

/// Shortens a stack in its middle. Libraries fill the top of a stack, and the program's own frames are at the bottom.
std::vector<std::string> abridge(std::vector<std::string> frames, std::size_t most) {
    if (frames.size() <= most) return frames;
    const auto outer = static_cast<std::ptrdiff_t>(most / 2);
    const auto inner = static_cast<std::ptrdiff_t>(most) - outer - 1;
    const std::string gap = fmt::format("... {} more", frames.size() - most + 1);
    *frames.erase(frames.begin() + inner, frames.end() - outer - 1) = gap;
    return frames;
}

/// A line for each frame.
std::string indented(const std::string& stack, std::size_t most_frames) {
    std::vector<std::string> frames = split(stack, '\n');
    for (std::string& frame : frames) frame = printable(frame);
    return "\n    " + join(abridge(std::move(frames), most_frames), "\n    ");
}

/// The whole lines that fit the size, and then how many do not.
std::string cut_to_fit(const std::string& text, std::size_t most_bytes) {
    if (text.size() <= most_bytes) return text;
    const std::size_t end = std::min(text.rfind('\n', most_bytes), most_bytes);
    return fmt::format("{}\n... {}", truncated(text, end),
                       count_of(std::ranges::count(std::string_view{text}.substr(end), '\n'), "more line"));
}

}  // namespace

std::vector<StackGroup> group_stacks(const std::vector<RankState>& ranks) {
    std::map<std::pair<bool, std::string>, StackGroup> by_stack;
    for (const RankState& rank : ranks) {
        const std::string why_none = condition(rank);
        const std::string& text = why_none.empty() ? rank.stack : why_none;
        StackGroup& group = by_stack[{rank.life == Life::stopped, text}];
        if (group.ranks.empty()) {
            for (const std::string& frame : split(text, '\n')) group.frames.push_back(printable(frame));
            group.has_stack = why_none.empty();
            group.example = rank;
        }
        group.ranks.push_back(rank.rank);
    }
    std::vector<StackGroup> groups;
    groups.reserve(by_stack.size());
    for (auto& [key, group] : by_stack) groups.push_back(std::move(group));
    std::ranges::sort(groups, {},
                      [](const StackGroup& group) { return std::pair{group.ranks.size(), group.ranks.front()}; });
    return groups;
}

std::string describe_stacks(const std::vector<RankState>& ranks, std::size_t most_groups, std::size_t most_frames) {
    std::vector<StackGroup> groups = group_stacks(ranks);
    const std::size_t all_groups = groups.size();
    const std::size_t left_out = groups.size() - std::min(groups.size(), most_groups);
    // The smallest groups and the largest tell the most.
    if (left_out > 0) groups.erase(groups.end() - 1 - static_cast<std::ptrdiff_t>(left_out), groups.end() - 1);

    constexpr std::size_t most_summaries = 6;
    std::vector<std::string> summaries;
    std::int64_t other_ranks = std::ssize(ranks);
    std::string details;
    for (const StackGroup& group : groups) {
        if (summaries.size() < most_summaries) {
            summaries.push_back(summarize(group));
            other_ranks -= std::ssize(group.ranks);
        }
        const std::string who = group.ranks.size() == 1 ? identify(group.example) : name_ranks(group.ranks);
        details += fmt::format("\n{}{}", who, group.has_stack ? ":" : " " + group.frames.front());
        if (group.has_stack) details += indented(group.example.stack, most_frames);
        for (const WorkerState& worker : group.example.workers) {
            details += fmt::format("\na worker of rank {} (pid {}):{}", group.example.rank, worker.pid,
                                   indented(worker.stack, std::max<std::size_t>(most_frames / 2, 3)));
        }
    }
    if (other_ranks > 0) {
        summaries.push_back(
            fmt::format("{} in {}", count_of(other_ranks, "rank"),
                        count_of(static_cast<std::int64_t>(all_groups - summaries.size()), "other stack")));
    }
    const std::string advice = stack_advice(ranks);
    return fmt::format("{}{}{}{}", join(summaries, "; "), details, advice.empty() ? "" : "\n", advice);
}

std::string describe_whole_stacks(const std::vector<RankState>& ranks, const std::string& evidence) {
    return cut_to_fit(describe_stacks(ranks, 16, SIZE_MAX), (24U << 10U) - evidence.size()) + evidence;
}

std::vector<int> numbers_of(const std::vector<RankState>& ranks) {
    std::vector<int> numbers(ranks.size());
    std::ranges::transform(ranks, numbers.begin(), &RankState::rank);
    return numbers;
}

std::string identify(const RankState& rank) {
    return fmt::format("rank {} ({}{})", rank.rank, printable(rank.host),
                       rank.pid > 0 ? fmt::format(", pid {}", rank.pid) : "");
}

std::string whereabouts(const RankState& rank) {
    if (std::string text = condition(rank); !text.empty()) return text;
    std::string text = fmt::format("{}{}", rank.life == Life::stopped ? "is stopped in " : "is in ", place_of(rank));
    if (const auto worker = rank.workers.begin(); worker != rank.workers.end())
        text += fmt::format(", and its worker (pid {}) is in {}", worker->pid, printable(worker->place));
    return text;
}

std::string place_of(const RankState& rank) {
    return printable(rank.place.empty() ? rank.stack.substr(0, rank.stack.find('\n')) : rank.place);
}

std::string subject(const std::vector<int>& ranks, std::string_view one, std::string_view several) {
    return fmt::format("{} {}", name_ranks(ranks), ranks.size() == 1 ? one : several);
}

std::string stack_advice(const std::vector<RankState>& ranks) {
    const auto found = std::ranges::find_if(ranks, [](const RankState& rank) { return !rank.stack_advice.empty(); });
    return found == ranks.end() ? "" : printable(found->stack_advice, 300);
}

}  // namespace dlaunch
