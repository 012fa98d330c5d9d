#pragma once

#include <string>

#include "launcher/ctl/history_text.hpp"

namespace dlaunch {

/// One HTML page with a timeline and its tables. It has no script and loads nothing, and its policy forbids both.
[[nodiscard]] std::string history_as_page(const ShownHistory& shown);

/// The text of history_page.css.
[[nodiscard]] std::string_view history_style();

}  // namespace dlaunch
