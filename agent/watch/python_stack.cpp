#include "agent/watch/python_stack.hpp"

#include <algorithm>
#include <span>

#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_python_frames = 40;
constexpr std::size_t longest_python_frame = 160;

/// As py-spy writes it, so that ranks at one place are grouped whichever read them.
std::string describe_frame(const PythonFrame& frame) {
    const std::string text =
        fmt::format("{} ({}:{})", frame.function, frame.file.substr(frame.file.rfind('/') + 1), frame.line);
    return truncated(printable(text, longest_python_frame), longest_python_frame + 3);
}

bool is_installed(const PythonFrame& frame) {
    return contains(frame.file, "site-packages/") || contains(frame.file, "dist-packages/");
}

bool is_programs_own(const PythonFrame& frame) {
    // Code that Python or a library has generated has a name in brackets, and so has that of -c.
    return !is_installed(frame) && !contains(frame.file, "/lib/python") && !contains(frame.file, "/lib64/python") &&
           (!frame.file.starts_with('<') || frame.file == "<string>");
}

bool is_other_library(const PythonFrame& frame) {
    return is_installed(frame) && !contains(frame.file, "-packages/torch/");
}

}  // namespace

PythonStack::PythonStack(std::vector<PythonFrame> frames) : frames_{std::move(frames)} {
    // Below a forked rank's program lie the template's own frames.
    const auto own = std::ranges::find_if(frames_, [](const PythonFrame& frame) {
        return frame.function == "run_program" && frame.file.ends_with("/preload.py");
    });
    if (own != frames_.begin()) frames_.erase(own, frames_.end());
}

PythonStack PythonStack::parse(std::string_view text) {
    constexpr std::string_view start = "  File \"";
    constexpr std::string_view middle = "\", line ";
    std::vector<PythonFrame> frames;
    for (const std::string& line : split(text, '\n')) {
        if (line.ends_with("(most recent call first):")) frames.clear();
        const std::size_t file_end = line.rfind(middle);
        const std::size_t line_end = line.find(" in ", file_end);
        if (!line.starts_with(start) || line_end == std::string::npos || file_end < start.size()) continue;
        frames.push_back({line.substr(line_end + 4), line.substr(start.size(), file_end - start.size()),
                          line.substr(file_end + middle.size(), line_end - file_end - middle.size())});
    }
    // Only the hook's own thread has been written so far.
    if (!frames.empty() && frames.back().file.ends_with("/_dlaunch_hook.py")) frames.clear();
    return PythonStack{std::move(frames)};
}

PythonStack PythonStack::of_worker() const {
    const auto start = std::ranges::find_if(frames_, [](const PythonFrame& frame) {
        return frame.function == "_bootstrap" && frame.file.ends_with("multiprocessing/process.py");
    });
    return PythonStack{{frames_.begin(), start}};
}

std::string PythonStack::text() const {
    std::vector<std::string> lines;
    for (const PythonFrame& frame : std::span{frames_}.first(std::min(frames_.size(), most_python_frames)))
        lines.push_back(describe_frame(frame));
    return join(lines, "\n");
}

std::string PythonStack::place() const {
    auto frame = std::ranges::find_if(frames_, is_programs_own);
    if (frame == frames_.end()) frame = std::ranges::find_if(frames_, is_other_library);
    if (frame == frames_.end()) frame = frames_.begin();
    return frames_.empty() ? "" : describe_frame(*frame);
}

bool PythonStack::is_at_work() const {
    return std::ranges::any_of(frames_, [](const PythonFrame& frame) {
        return is_programs_own(frame) || frame.file.ends_with("/data/_utils/fetch.py");
    });
}

}  // namespace dlaunch
