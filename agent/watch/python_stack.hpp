#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

struct PythonFrame {
    std::string function;
    std::string file;
    std::string line;
};

/// A thread's frames, the innermost first.
class PythonStack {
public:
    explicit PythonStack(std::vector<PythonFrame> frames);
    /// The last thread in what faulthandler or the hook has written, which is the main one.
    [[nodiscard]] static PythonStack parse(std::string_view text);

    /// Leaves out the frames that a child of `multiprocessing` has from its parent.
    [[nodiscard]] PythonStack of_worker() const;

    [[nodiscard]] bool empty() const { return frames_.empty(); }
    /// As a RankState has it.
    [[nodiscard]] std::string text() const;
    /// The innermost frame of the program's own files; failing that, of a library other than PyTorch, or just the
    /// innermost.
    [[nodiscard]] std::string place() const;
    /// Whether a worker is in the middle of some work, and does not just wait for more.
    [[nodiscard]] bool is_at_work() const;

private:
    std::vector<PythonFrame> frames_;
};

}  // namespace dlaunch
