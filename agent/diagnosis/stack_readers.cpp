#include "agent/diagnosis/stack_readers.hpp"

#include <algorithm>
#include <array>

#include "common/os/exec.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_frames = 40;
constexpr std::size_t longest_frame = 160;

/// Each thread has a line such as `Thread 4711 (idle): "MainThread"`, and then its frames, indented.
std::vector<std::string> python_frames(const std::vector<std::string>& lines, pid_t pid) {
    const auto is_thread = [](const std::string& line) { return line.starts_with("Thread "); };
    auto thread = std::ranges::find_if(lines, [&](const std::string& line) {
        return is_thread(line) &&
               (contains(line, "\"MainThread\"") || line.starts_with(fmt::format("Thread {} ", pid)));
    });
    if (thread == lines.end()) thread = std::ranges::find_if(lines, is_thread);
    std::vector<std::string> frames;
    if (thread != lines.end()) ++thread;
    for (; thread != lines.end() && thread->starts_with("    "); ++thread) frames.emplace_back(trim(*thread));
    // Below a forked rank's program lie the template's own frames.
    const auto own = std::ranges::find_if(
        frames, [](const std::string& frame) { return frame.starts_with("run_program (preload.py:"); });
    if (own != frames.begin()) frames.erase(own, frames.end());
    return frames;
}

/// "#1  0x7f12 in read (fd=0) at read.c:26" from gdb, or "#1  0x7f12 read" from eu-stack. Only the name is kept,
/// since addresses and arguments differ between ranks that are at one place.
std::string native_frame(std::string_view line) {
    const auto drop_word = [&] { line = trim(line.substr(std::min(line.find(' '), line.size()))); };
    drop_word();
    if (line.starts_with("0x")) drop_word();
    if (line.starts_with("in ")) drop_word();
    line = trim(line.substr(0, line.starts_with("(anonymous") ? line.find('(', 1) : line.find_first_of("(@")));
    for (const std::string_view prefix : {"__GI_", "__libc_", "__"}) {
        if (line.starts_with(prefix)) line.remove_prefix(prefix.size());
    }
    return line.empty() ? "??" : std::string{line};
}

}  // namespace

std::string_view StackReader::name() const {
    constexpr std::array<std::string_view, 3> names{"py-spy", "eu-stack", "gdb"};
    return names.at(static_cast<std::size_t>(kind));
}

std::vector<StackReader> find_stack_readers(const ProcessView& process, bool may_pause, const Environment& environment,
                                            const std::filesystem::path& program) {
    // pip puts py-spy beside a Python that need not be in PATH.
    Environment wider{{"PATH", lookup(environment, "PATH").value_or("/usr/bin")}};
    for (const std::filesystem::path& path : {program, process.python}) {
        if (path.is_absolute()) wider["PATH"] += ':' + path.parent_path().native();
    }
    std::vector<StackReader> readers;
    const auto consider = [&](StackReader reader) {
        const auto path =
            find_in_path(std::string{reader.name()}, reader.kind == StackReader::Kind::py_spy ? wider : environment);
        if (!path) return;
        reader.words.insert(reader.words.begin(), *path);
        readers.push_back(std::move(reader));
    };
    using enum StackReader::Kind;
    const std::string pid = std::to_string(process.pid);
    const bool is_python = !process.python.empty();
    // Without a pause, a busy rank's frames can change under the reader, so it gets a second try.
    for (int tries = 0; is_python && tries < 2; ++tries) consider({py_spy, {"dump", "--nonblocking", "--pid", pid}});
    // A process that is stuck in the kernel would never come to a halt for these.
    if (!may_pause || process.life == RankState::Life::in_kernel) return readers;
    if (is_python) consider({py_spy, {"dump", "--pid", pid}});
    consider({eu_stack, {"-1", "-n", std::to_string(most_frames), "-p", pid}});
    consider({gdb,
              {"-nx", "-batch", "-readnever", "-iex", "set auto-load off", "-p", pid, "-ex",
               fmt::format("bt {}", most_frames)}});
    return readers;
}

std::string parse_stack(StackReader::Kind kind, std::string_view output, pid_t pid) {
    const std::vector<std::string> lines = split(output, '\n');
    std::vector<std::string> frames;
    if (kind == StackReader::Kind::py_spy) frames = python_frames(lines, pid);
    for (const std::string& line : lines) {
        // glibc passes blocking calls through these.
        if (kind != StackReader::Kind::py_spy && line.starts_with('#') && !contains(line, "syscall_cancel"))
            frames.push_back(native_frame(line));
    }
    frames.resize(std::min(frames.size(), most_frames));
    for (std::string& frame : frames) frame = truncated(printable(frame, longest_frame), longest_frame + 3);
    return join(frames, "\n");
}

}  // namespace dlaunch
