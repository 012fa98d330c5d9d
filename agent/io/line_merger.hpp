#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace dlaunch {

/// Merges many streams into one file, so that no line holds text from two of them.
class LineMerger {
public:
    /// Appends a source's bytes to `out`, first ending a line that another source left open.
    void merge(int source, std::string_view bytes, std::string& out, std::string_view prefix = {});

private:
    std::optional<int> open_source_;
    bool open_line_redraws_ = false;
    /// Sources whose open line was ended for them.
    std::set<int> interrupted_;
};

}  // namespace dlaunch
