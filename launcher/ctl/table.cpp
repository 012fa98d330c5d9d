#include "launcher/ctl/table.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace dlaunch {

std::string align(std::vector<Row> rows, std::size_t last_limit) {
    for (std::size_t column = 0; column + 1 < rows.front().size(); ++column) {
        std::size_t width = 0;
        for (Row& row : rows) {
            row[column] = row[column].empty() ? "-" : printable(row[column]);
            width = std::max(width, row[column].size());
        }
        // fmt pads by the columns that the characters take, which are never more than their bytes.
        for (Row& row : rows) row[column] = fmt::format("{:<{}}", row[column], width);
    }
    std::string text;
    for (Row& row : rows) {
        row.back() = row.back().empty() ? "-" : printable(row.back(), last_limit);
        text += join(row, "  ") + '\n';
    }
    return text;
}

}  // namespace dlaunch
