#pragma once

#include <string>
#include <string_view>

namespace dlaunch {

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Decodes UTF-16, which begins with a byte-order mark or with the zero half of an ASCII character.
/// Other bytes pass as they are.
[[nodiscard]] std::string to_utf8(std::string bytes);

}  // namespace dlaunch
