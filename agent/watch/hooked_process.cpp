#include "agent/watch/hooked_process.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>

#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

// The hook has the same numbers and names.
constexpr int stack_signal = 60;
constexpr int question_signal = 61;
constexpr std::string_view answers_name = "/dlaunch-answers-";
constexpr std::string_view rank_thread_name = "dlaunch-watch\n";
constexpr std::string_view worker_thread_name = "dlaunch-worker\n";

constexpr std::size_t longest_answer = 1U << 20U;

/// What follows "NAME:" in the text of /proc/PID/status.
std::string_view status_field(std::string_view status, std::string_view name) {
    const std::size_t start = status.find(fmt::format("\n{}:", name));
    if (start == std::string_view::npos) return {};
    status.remove_prefix(start + name.size() + 2);
    return trim(status.substr(0, status.find('\n')));
}

bool mask_has(std::string_view status, std::string_view name, int signal) {
    const std::string_view digits = status_field(status, name);
    std::uint64_t mask = 0;
    std::from_chars(std::to_address(digits.begin()), std::to_address(digits.end()), mask, 16);
    return ((mask >> static_cast<unsigned>(signal - 1)) & 1U) != 0;
}

UniqueFd open_answers(pid_t pid) {
    const std::filesystem::path folder = fmt::format("/proc/{}/fd", pid);
    const auto is_answers = [](const std::filesystem::path& link) {
        return contains(read_link(link).native(), answers_name);
    };
    for (const std::string& number : list_folder(folder)) {
        if (!is_answers(folder / number)) continue;
        UniqueFd file{::open((folder / number).c_str(), O_RDWR | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
        // The number may have gone to a file of the program's meanwhile.
        if (file && is_answers(fmt::format("/proc/self/fd/{}", file.get()))) return file;
    }
    return {};
}

}  // namespace

std::optional<HookedProcess> HookedProcess::find(pid_t pid) {
    if (!mask_has(read_file(fmt::format("/proc/{}/status", pid)).value_or(""), "SigCgt", stack_signal))
        return std::nullopt;
    UniqueFd file = open_answers(pid);
    if (!file) return std::nullopt;
    return HookedProcess{pid, std::move(file)};
}

HookedProcess::HookedProcess(pid_t pid, UniqueFd file) : pid_{pid}, file_{std::move(file)}, receiver_{pid} {
    for (const std::string& task : list_folder(fmt::format("/proc/{}/task", pid))) {
        const std::string name = read_file(fmt::format("/proc/{}/task/{}/comm", pid, task)).value_or("");
        // The signal for questions would kill a main thread that has come by that name.
        if ((name != rank_thread_name && name != worker_thread_name) || task == std::to_string(pid)) continue;
        thread_ = name == rank_thread_name ? Thread::of_rank : Thread::of_worker;
        receiver_ = static_cast<pid_t>(parse_integer(task).value_or(0));
        return;
    }
}

bool HookedProcess::ask(std::string_view question) const {
    return thread_ != Thread::none && send(question_signal, question);
}

bool HookedProcess::interrupt() const {
    // Any signal ends signal.pause().
    const std::string channel = read_file(fmt::format("/proc/{}/task/{}/wchan", pid_, receiver_), 100).value_or("");
    return !contains(channel, "pause") && !contains(channel, "sigsuspend") && send(stack_signal, {});
}

bool HookedProcess::send(int signal, std::string_view text) const {
    if (::ftruncate(file_.get(), 0) != 0 || write_all(file_.get(), text) != 0) return false;
    // The signal for stacks kills a process that has no handler, as after an exec. So it must never stay pending.
    const std::string status = read_file(fmt::format("/proc/{}/task/{}/status", pid_, receiver_)).value_or("");
    const std::string_view state = status_field(status, "State");
    const bool is_deliverable = (state.starts_with('R') || state.starts_with('S')) &&
                                mask_has(status, "SigCgt", stack_signal) && !mask_has(status, "SigBlk", stack_signal);
    return is_deliverable && ::syscall(SYS_tgkill, pid_, receiver_, signal) == 0;
}

std::string HookedProcess::read() const {
    return ::lseek(file_.get(), 0, SEEK_SET) == 0 ? read_all(file_.get(), longest_answer).value_or("") : "";
}

}  // namespace dlaunch
