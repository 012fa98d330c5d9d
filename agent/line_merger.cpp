#include "agent/line_merger.hpp"

namespace dlaunch {

void LineMerger::merge(int source, std::string_view bytes, std::string& out) {
    if (!bytes.empty() && interrupted_.erase(source) > 0 && bytes.front() == '\n') bytes.remove_prefix(1);
    if (bytes.empty()) return;

    // Progress bars of several ranks take turns on one line, as they would unaided, instead of scrolling.
    const bool takes_over = open_line_redraws_ && bytes.front() == '\r';
    if (open_source_ && open_source_ != source && !takes_over) {
        out += '\n';
        interrupted_.insert(*open_source_);
        open_line_redraws_ = false;
    }
    out += bytes;

    const std::size_t line_start = bytes.rfind('\n') + 1;
    open_line_redraws_ =
        (line_start == 0 && open_line_redraws_) || bytes.find('\r', line_start) != std::string_view::npos;
    open_source_ = line_start == bytes.size() ? std::nullopt : std::optional{source};
}

}  // namespace dlaunch
