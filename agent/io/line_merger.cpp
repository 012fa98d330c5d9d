#include "agent/io/line_merger.hpp"

namespace dlaunch {

namespace {

/// A carriage return starts a line again, so the prefix is drawn again too.
void append_prefixed(std::string_view bytes, bool at_line_start, std::string_view prefix, std::string& out) {
    const bool redraws = bytes.find('\r') != std::string_view::npos;
    while (!bytes.empty()) {
        const std::size_t end = redraws ? bytes.find_first_of("\r\n") : bytes.find('\n');
        const std::string_view piece = bytes.substr(0, end == std::string_view::npos ? end : end + 1);
        if (at_line_start && piece != "\r") out += prefix;
        out += piece;
        bytes.remove_prefix(piece.size());
        at_line_start = piece.back() == '\n' || !bytes.starts_with('\n');
    }
}

}  // namespace

void LineMerger::merge(int source, std::string_view bytes, std::string& out, std::string_view prefix) {
    if (!bytes.empty() && interrupted_.erase(source) > 0 && bytes.front() == '\n') bytes.remove_prefix(1);
    if (bytes.empty()) return;

    // Progress bars of several ranks take turns on one line, as they would unaided, instead of scrolling.
    const bool takes_over = open_line_redraws_ && bytes.front() == '\r';
    if (open_source_ && open_source_ != source && !takes_over) {
        out += '\n';
        interrupted_.insert(*open_source_);
        open_line_redraws_ = false;
    }
    if (prefix.empty()) {
        out += bytes;
    } else {
        append_prefixed(bytes, open_source_ != source, prefix, out);
    }
    const std::size_t line_start = bytes.rfind('\n') + 1;
    open_line_redraws_ =
        (line_start == 0 && open_line_redraws_) || bytes.find('\r', line_start) != std::string_view::npos;
    open_source_ = line_start == bytes.size() ? std::nullopt : std::optional{source};
}

}  // namespace dlaunch
