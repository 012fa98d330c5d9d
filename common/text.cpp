#include "common/text.hpp"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
#include <charconv>

namespace dlaunch {
namespace {

constexpr std::string_view blanks = " \t\r\n\v\f";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Removes the leading digits and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
    std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
    text.remove_prefix(digits.size());
    digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
    return digits;
}

/// The length of the first character. It is 0 for a control character, and for bytes that are not UTF-8: those
/// include surrogates, overlong forms and codes past U+10FFFF.
std::size_t visible_character_bytes(std::string_view text) {
    namespace utf = boost::nowide::utf;
    const char* end = text.begin();
    const utf::code_point code = utf::utf_traits<char>::decode(end, text.end());
    // The last two ranges turn the direction of the text that follows them.
    const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x202a && code <= 0x202e) ||
                            (code >= 0x2066 && code <= 0x2069);
    return is_control || !utf::is_valid_codepoint(code) ? 0 : static_cast<std::size_t>(end - text.begin());
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> pieces;
    while (true) {
        const std::size_t end = text.find(separator);
        pieces.emplace_back(text.substr(0, end));
        if (end == std::string_view::npos) return pieces;
        text.remove_prefix(end + 1);
    }
}

std::vector<std::string> words(std::string_view text) {
    std::vector<std::string> found;
    for (text = trim(text); !text.empty(); text = trim(text.substr(found.back().size()))) {
        found.emplace_back(text.substr(0, text.find_first_of(blanks)));
    }
    return found;
}

std::string_view trim(std::string_view text) {
    const std::size_t first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lower_case(std::string_view text) {
    std::string lower{text};
    for (char& letter : lower) {
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return lower;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
    std::string joined;
    for (std::size_t index = 0; index < parts.size(); ++index) {
        if (index > 0) joined += separator;
        joined += parts[index];
    }
    return joined;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc{} || end != text.end()) return std::nullopt;
    return number;
}

std::string to_hex(std::string_view bytes) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string hex;
    for (const char byte : bytes) {
        hex += digits[static_cast<unsigned char>(byte) / 16];
        hex += digits[static_cast<unsigned char>(byte) % 16];
    }
    return hex;
}

std::uint32_t stable_hash(std::string_view bytes) {
    std::uint32_t hash = 2166136261U;  // FNV-1a.
    for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619U;
    return hash;
}

bool natural_less(std::string_view left, std::string_view right) {
    std::string_view a = left;
    std::string_view b = right;
    while (!a.empty() && !b.empty()) {
        if (is_digit(a.front()) && is_digit(b.front())) {
            const std::string_view first = take_number(a);
            const std::string_view second = take_number(b);
            if (first.size() != second.size()) return first.size() < second.size();
            if (first != second) return first < second;
        } else {
            if (a.front() != b.front()) return a.front() < b.front();
            a.remove_prefix(1);
            b.remove_prefix(1);
        }
    }
    if (a.empty() != b.empty()) return a.empty();
    return left < right;  // "n01" and "n1" still need an order.
}

std::string truncated(std::string_view text, std::size_t most_bytes) {
    if (text.size() <= most_bytes) return std::string{text};
    constexpr std::size_t most_continuation_bytes = 3;
    std::size_t end = most_bytes;
    while (end > 0 && most_bytes - end < most_continuation_bytes && is_continuation_byte(text[end])) --end;
    return std::string{text.substr(0, end)};
}

std::string printable(std::string_view text, std::size_t limit) {
    std::string safe;
    std::string_view rest = text;
    while (!rest.empty() && text.size() - rest.size() < limit) {
        const std::size_t length = visible_character_bytes(rest);
        safe += length > 0 ? std::string{rest.substr(0, length)} : "\\x" + to_hex(rest.substr(0, 1));
        rest.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return rest.empty() ? safe : safe + "...";
}

std::string quote(std::string_view text) { return fmt::format("'{}'", printable(text)); }

std::string prefix_lines(std::string_view prefix, std::string_view text) {
    std::string lines;
    for (const std::string& line : split(text, '\n')) lines += fmt::format("{}{}\n", prefix, line);
    return lines;
}

std::string count_of(std::int64_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string list_some(const std::vector<std::string>& names, std::size_t limit, std::string_view separator) {
    if (names.size() <= limit) return join(names, separator);
    const std::vector<std::string> shown{names.begin(), names.begin() + static_cast<std::ptrdiff_t>(limit)};
    return fmt::format("{} and {} more", join(shown, separator), names.size() - limit);
}

std::string name_ranks(const std::vector<int>& ascending) {
    return fmt::format("{}{}", ascending.size() == 1 ? "rank " : "ranks ", number_ranges(ascending));
}

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string number_ranges(const std::vector<int>& ascending) {
    constexpr std::size_t most_ranges = 32;
    std::vector<std::string> ranges;
    for (std::size_t first = 0; first < ascending.size();) {
        if (ranges.size() == most_ranges) {
            return fmt::format("{} and {} more", join(ranges, ","), ascending.size() - first);
        }
        std::size_t last = first;
        while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) ++last;
        ranges.push_back(first == last ? std::to_string(ascending[first])
                                       : fmt::format("{}-{}", ascending[first], ascending[last]));
        first = last + 1;
    }
    return join(ranges, ",");
}

}  // namespace dlaunch
