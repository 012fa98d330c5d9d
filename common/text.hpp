#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// Keeps empty pieces, so "a,,b" has three and "" has one.
[[nodiscard]] std::vector<std::string> split(std::string_view text, char separator);
[[nodiscard]] std::vector<std::string> words(std::string_view text);
[[nodiscard]] bool contains(std::string_view text, std::string_view part);
[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lower_case(std::string_view text);
[[nodiscard]] std::string join(const std::vector<std::string>& parts, std::string_view separator);

inline void extend(std::vector<std::string>& list, const std::vector<std::string>& more) {
    list.insert(list.end(), more.begin(), more.end());
}

/// The whole text must be one decimal number.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);

[[nodiscard]] std::string to_hex(std::string_view bytes);

/// The same in every build, unlike std::hash. Not for secrets.
[[nodiscard]] std::uint32_t stable_hash(std::string_view bytes);

/// Orders "n2" before "n10".
[[nodiscard]] bool natural_less(std::string_view left, std::string_view right);

/// Whether the byte goes on with a UTF-8 character that an earlier one began.
[[nodiscard]] constexpr bool is_continuation_byte(char byte) {
    return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80;
}

/// The start of the text, of at most this size. It does not end in the middle of a UTF-8 character.
[[nodiscard]] std::string truncated(std::string_view text, std::size_t most_bytes);

/// Makes others' text safe for a terminal or a log: control bytes are escaped and the length is capped.
[[nodiscard]] std::string printable(std::string_view text, std::size_t limit = 200);
[[nodiscard]] std::string quote(std::string_view text);

/// Puts the prefix before every line, and ends the last.
[[nodiscard]] std::string prefix_lines(std::string_view prefix, std::string_view text);

/// "1 rank", "2 ranks".
[[nodiscard]] std::string count_of(std::int64_t count, std::string_view noun);

/// "a, b, c and 9 more": bounded, whatever the size of the job.
[[nodiscard]] std::string list_some(const std::vector<std::string>& names, std::size_t limit = 8,
                                    std::string_view separator = ", ");

/// "0-8,10-15" from ascending numbers, cut short after a few dozen ranges.
[[nodiscard]] std::string number_ranges(const std::vector<int>& ascending);
/// "rank 9", "ranks 0-8".
[[nodiscard]] std::string name_ranks(const std::vector<int>& ascending);

}  // namespace dlaunch
