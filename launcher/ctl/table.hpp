#pragma once

#include <string>
#include <vector>

namespace dlaunch {

using Row = std::vector<std::string>;

/// Lines of columns, with every cell made printable and a dash for an empty one.
[[nodiscard]] std::string align(std::vector<Row> rows);

}  // namespace dlaunch
