#include "agent/diagnosis/error_excerpt.hpp"

#include <algorithm>
#include <optional>
#include <span>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// The rest of a long message, and libraries' complaints at exit.
constexpr std::ptrdiff_t most_lines_after_exception = 16;
constexpr std::size_t most_bytes = 6000;
constexpr std::size_t longest_line = 600;

/// As a terminal would show it, without colours and PyTorch's "[rank3]: ".
std::string plain_line(std::string_view line) {
    while (line.ends_with('\r')) line.remove_suffix(1);
    line.remove_prefix(line.rfind('\r') + 1);
    std::string plain;
    while (!line.empty() && plain.size() <= longest_line) {
        const std::size_t end =
            line.starts_with("\x1b[") ? line.find_first_not_of("0123456789;", 2) : std::string_view::npos;
        const bool is_colour = end != std::string_view::npos && line[end] == 'm';
        if (!is_colour) plain += line.front() == '\t' ? ' ' : line.front();
        line.remove_prefix(is_colour ? end + 1 : 1);
    }
    plain = truncated(plain, longest_line);
    if (const std::size_t end = plain.find("]:"); plain.starts_with("[rank") && end < 16) plain.erase(0, end + 3);
    // The frame that Python draws around the members of an exception group.
    if (const std::size_t bar = plain.find_first_not_of(' '); bar > 0 && bar < 12 && plain.compare(bar, 2, "| ") == 0)
        plain.erase(0, bar + 2);
    return plain;
}

std::string last_of(std::span<const std::string> lines) {
    std::string text;
    for (auto line = lines.rbegin(); line != lines.rend() && text.size() + line->size() < most_bytes; ++line)
        text.insert(0, text.empty() ? *line : *line + '\n');
    return text;
}

/// What faulthandler prints has the innermost frame first, and may have other threads before the one that crashed.
ErrorExcerpt read_crash(std::span<const std::string> lines) {
    const auto thread =
        std::ranges::find_if(lines, [](const std::string& line) { return line.starts_with("Current thread"); });
    const std::span frames{thread == lines.end() ? lines.begin() + 1 : thread, lines.end()};
    return {lines.front(),
            fmt::format("{}\n{}", lines.front(), last_of(frames.first(std::min<std::size_t>(frames.size(), 9))))};
}

/// `lines` begin with the heading.
std::optional<ErrorExcerpt> read_traceback(std::vector<std::string> lines, Ending ending) {
    lines.front() = traceback_heading;
    const auto exception =
        std::find_if(lines.begin() + 1, lines.end(), [](const std::string& line) { return line.front() != ' '; });
    if (exception == lines.end()) return std::nullopt;
    const std::ptrdiff_t after = lines.end() - exception - 1;
    if ((ending == Ending::not_yet && after > most_lines_after_exception) ||
        (ending == Ending::other_code && after > 0))
        return std::nullopt;

    ErrorExcerpt words{*exception, {}, find_peer_error(join(lines, "\n"))};
    if (after > 4) *lines.erase(exception + 3, lines.end() - 2) = "...";
    words.text = last_of(lines);
    return words;
}

/// @record raises an error of its own if it cannot write its file, as in a container with its own /tmp. The one that
/// it was handling is then the rank's. `before` are the lines up to the one that joins the two tracebacks.
std::optional<ErrorExcerpt> read_unrecorded_error(std::span<const std::string> before, const std::string& exception) {
    if (!contains(exception, "[Errno ") || !exception.ends_with("error.json'")) return std::nullopt;
    for (std::size_t start = before.size(); start-- > 0;) {
        if (!before[start].ends_with(traceback_heading)) continue;
        const std::span traceback = before.subspan(start);
        auto words = read_traceback({traceback.begin(), traceback.end()}, Ending::like_exception);
        if (words) words->text += fmt::format("\n{}{}", unrecorded_heading, exception);
        return words;
    }
    return std::nullopt;
}

}  // namespace

ErrorExcerpt read_error_excerpt(std::string_view tail, Ending ending) {
    // A tail begins wherever the rank's output was cut.
    while (!tail.empty() && is_continuation_byte(tail.front())) tail.remove_prefix(1);
    std::vector<std::string> lines;
    for (const std::string& raw : split(tail, '\n')) {
        std::string line = plain_line(raw);
        // Markers under Python's source lines, and the C++ frames of PyTorch's errors, would crowd out the rest.
        if (line.find_first_not_of(" ~^+-") != std::string::npos && !line.starts_with("frame #"))
            lines.push_back(std::move(line));
    }

    for (std::size_t start = ending == Ending::unrelated ? 0 : lines.size(); start-- > 0;) {
        const std::span rest = std::span{lines}.subspan(start);
        if (rest.front().starts_with("Fatal Python error: ")) return read_crash(rest);
        if (!rest.front().ends_with(traceback_heading)) continue;
        auto words = read_traceback({rest.begin(), rest.end()}, ending);
        if (!words) break;
        // The error that this one was raised in handling may be the one that tells.
        if (start == 0 || !contains(lines[start - 1], "above exception")) return *words;
        if (words->peer == PeerError::none) words->peer = find_peer_error(tail);
        return read_unrecorded_error(std::span{lines}.first(start - 1), words->exception).value_or(*words);
    }
    const std::string text = last_of(lines);
    return {{}, text, find_peer_error(text)};
}

}  // namespace dlaunch
