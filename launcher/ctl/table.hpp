#pragma once

#include <string>
#include <vector>

namespace dlaunch {

using Row = std::vector<std::string>;

/// Lines of columns, with every cell made printable and a dash for an empty one. The last cell of a row is
/// cut at `last_limit`.
[[nodiscard]] std::string align(std::vector<Row> rows, std::size_t last_limit = 200);

}  // namespace dlaunch
