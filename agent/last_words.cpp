#include "agent/last_words.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// The rest of a long message, and libraries' complaints at exit.
constexpr std::size_t most_lines_after_exception = 16;
constexpr std::size_t most_bytes = 6000;
constexpr std::size_t longest_line = 600;

bool speaks_of_lost_peer(std::string_view text) {
    constexpr std::array signs{
        "Connection closed by peer",         // Gloo
        "Connection reset by peer",          // Gloo and the store
        "Socket closed",                     // Gloo
        "remote process exited",             // NCCL
        "Connection closed by remote peer",  // NCCL
        "Connection was likely closed",      // The store
        "] Broken pipe",                     // Gloo
    };
    return std::ranges::any_of(signs, [&](const char* sign) { return contains(text, sign); });
}

/// As a terminal would show it, without colours and PyTorch's "[rank3]: ".
std::string plain_line(std::string_view line) {
    while (line.ends_with('\r')) line.remove_suffix(1);
    line.remove_prefix(line.rfind('\r') + 1);
    std::string plain;
    while (!line.empty() && plain.size() < longest_line) {
        const std::size_t end =
            line.starts_with("\x1b[") ? line.find_first_not_of("0123456789;", 2) : std::string_view::npos;
        const bool is_colour = end != std::string_view::npos && line[end] == 'm';
        if (!is_colour) plain += line.front() == '\t' ? ' ' : line.front();
        line.remove_prefix(is_colour ? end + 1 : 1);
    }
    if (const std::size_t end = plain.find("]:"); plain.starts_with("[rank") && end < 16) plain.erase(0, end + 3);
    return plain;
}

std::string last_of(std::span<const std::string> lines) {
    std::string text;
    for (auto line = lines.rbegin(); line != lines.rend() && text.size() + line->size() < most_bytes; ++line)
        text.insert(0, text.empty() ? *line : *line + '\n');
    return text;
}

}  // namespace

LastWords read_last_words(std::string_view tail) {
    std::vector<std::string> lines;
    for (const std::string& raw : split(tail, '\n')) {
        std::string line = plain_line(raw);
        // Markers under Python's source lines, and the C++ frames of PyTorch's errors, would crowd out the rest.
        if (line.find_first_not_of(" ~^") != std::string::npos && !line.starts_with("frame #"))
            lines.push_back(std::move(line));
    }

    const auto heading = std::find_if(lines.rbegin(), lines.rend(),
                                      [](const std::string& line) { return line.ends_with(traceback_heading); });
    if (heading != lines.rend()) {
        const auto exception =
            std::find_if(heading.base(), lines.end(), [](const std::string& line) { return line.front() != ' '; });
        if (exception != lines.end() && std::cmp_less_equal(lines.end() - exception - 1, most_lines_after_exception)) {
            *heading = traceback_heading;
            // The error that this one was raised in handling may be the one that tells.
            const bool chained = heading + 1 != lines.rend() && contains(*(heading + 1), "exception");
            const std::string text = last_of({heading.base() - 1, lines.end()});
            return {*exception, text, speaks_of_lost_peer(chained ? tail : text)};
        }
    }
    const std::string text = last_of(lines);
    return {{}, text, speaks_of_lost_peer(text)};
}

}  // namespace dlaunch
