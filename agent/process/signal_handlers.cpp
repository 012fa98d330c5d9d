#include "agent/process/signal_handlers.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "agent/diagnosis/process_status.hpp"
#include "common/failure.hpp"
#include "common/os/folder.hpp"
#include "common/os/helper_process.hpp"
#include "common/os/signals.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// The script may lie on a disk that hangs, and the keeper must not.
constexpr Duration script_timeout = 1s;

bool has_trap_command(std::string script, int signal) {
    std::ranges::replace_if(script, [](char byte) { return byte == '\0' || contains(";()'\"", {&byte, 1}); }, ' ');
    return std::ranges::any_of(split(script, '\n'), [&](const std::string& line) {
        const std::vector<std::string> all = words(line);
        if (all.empty() || all.front().starts_with('#')) return false;
        return std::any_of(std::ranges::find(all, "trap"), all.end(), [&](const std::string& word) {
            // An earlier number is more likely a part of the trap's command.
            return signal_number(word) == signal && (!parse_integer(word) || &word == &all.back());
        });
    });
}

/// With a trap on EXIT, bash catches every fatal signal, only to run that trap and die. /proc does not tell such a
/// handler from a trap on the signal, so the script has to. bash keeps it open as descriptor 255.
bool catches_only_to_exit(pid_t shell, int signal) {
    if (!process_catches(shell, SIGVTALRM)) return false;
    const auto read_script = [=]() -> std::string {
        const auto script = read_file(fmt::format("/proc/{}/fd/255", shell));
        const auto command = read_file(fmt::format("/proc/{}/cmdline", shell));
        return has_trap_command(script.value_or("") + '\n' + command.value_or(""), signal) ? "trap" : "none";
    };
    try {
        return HelperProcess{read_script}.await(Clock::now() + script_timeout) == "none";
    } catch (const Failure&) {
        return false;  // At the limit on processes, the keeper must go on.
    }
}

}  // namespace

bool is_shell(pid_t pid) {
    constexpr auto shells = std::to_array<std::string_view>(
        {"sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "ksh93", "mksh", "csh", "bsd-csh", "tcsh", "fish"});
    // The name that ps shows is the script's. The file's may go on, as in "zsh-5.9" and "bash (deleted)".
    const std::string file = read_link(fmt::format("/proc/{}/exe", pid)).filename();
    return std::ranges::any_of(shells, [&](std::string_view shell) {
        return file.starts_with(shell) && (file == shell || file[shell.size()] == '-' || file[shell.size()] == ' ');
    });
}

bool handles_signal(pid_t pid, int signal) {
    // Shells block signals whenever they start a command.
    if (is_shell(pid)) return process_catches(pid, signal) && !catches_only_to_exit(pid, signal);
    return process_catches(pid, signal) || process_awaits(pid, signal);
}

std::vector<Descendant> topmost_handlers(pid_t child, int signal) {
    std::vector<Descendant> handlers;
    std::set<pid_t> passed_over{child};
    for (Descendant& process : list_descendants(child)) {
        if (!passed_over.contains(process.parent)) continue;
        if (handles_signal(process.pid, signal)) {
            handlers.push_back(std::move(process));
        } else {
            passed_over.insert(process.pid);
        }
    }
    return handlers;
}

}  // namespace dlaunch
