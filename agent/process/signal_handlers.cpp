#include "agent/process/signal_handlers.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

#include "agent/evidence/process_status.hpp"
#include "common/failure.hpp"
#include "common/os/exec.hpp"
#include "common/os/folder.hpp"
#include "common/os/helper_process.hpp"
#include "common/os/signals.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

std::vector<std::string> words_between(std::string text, std::string_view separators) {
    std::ranges::replace_if(text, [&](char byte) { return contains(separators, {&byte, 1}); }, ' ');
    return words(text);
}

/// A '#' before a quote may be inside a string, and so stays.
std::string without_comment(const std::string& line) {
    if (trim(line).starts_with('#')) return {};
    const std::size_t last_quote = line.find_last_of("'\"");
    return line.substr(0, line.find(" #", last_quote == std::string::npos ? 0 : last_quote));
}

/// Their scripts set variables, and no traps.
bool names_environment_tool(const std::string& word) {
    constexpr auto tools = std::to_array<std::string_view>(
        {"activate", "conda", "conda.sh", "mamba", "mamba.sh", "micromamba", "modules.sh", "lmod.sh", "setup-env.sh"});
    return std::ranges::count(tools, std::filesystem::path{word}.filename().native()) > 0;
}

bool runs_text_that_may_trap(std::string line, const FileQuestion& file_may_trap) {
    std::ranges::replace_if(line, [](char byte) { return byte == '&' || byte == '|'; }, ';');
    return std::ranges::any_of(split(line, ';'), [&](const std::string& command) {
        const std::vector<std::string> all = words_between(command, "(){}`'\"\\=,:");
        const auto verb = std::ranges::find_if(all, [&](const std::string& word) {
            return word == "source" || word == "eval" || (word == "." && &word != &all.back());
        });
        if (verb == all.end() || std::any_of(verb, all.end(), names_environment_tool)) return false;
        return *verb == "eval" || std::next(verb) == all.end() || file_may_trap(*std::next(verb));
    });
}

bool line_may_trap(const std::string& line, int signal) {
    const std::vector<std::string> all = words_between(line, ";&|(){}`'\"\\=,:");
    for (const std::string& word : all) {
        if (!parse_integer(word) && signal_number(word.substr(word.starts_with('-') ? 1 : 0)) == signal) return true;
    }
    // A number means a signal only behind a trap's command, which may have begun on an earlier line.
    const std::size_t command_end = line.find_last_of("'\"");
    const std::vector<std::string> rest = words_between(line.substr(command_end + 1), ";&|(){}");
    const bool ends_trap =
        std::ranges::find(all, "trap") != all.end() ||
        (!rest.empty() && (rest.front() == "EXIT" || parse_integer(rest.front()) || signal_number(rest.front())));
    return ends_trap && std::ranges::find(rest, std::to_string(signal)) != rest.end();
}

/// bash keeps its script open as descriptor 255, unless it has it from -c.
std::optional<std::string> read_script_of(pid_t shell) {
    std::string command = read_file(fmt::format("/proc/{}/cmdline", shell)).value_or("");
    const std::vector<std::string> arguments = split(command, '\0');
    std::ranges::replace(command, '\0', '\n');
    for (std::size_t at = 1; at < arguments.size() && arguments[at].starts_with('-'); ++at) {
        if (!arguments[at].starts_with("--") && contains(arguments[at], "c")) return command;
    }
    const std::string path = fmt::format("/proc/{}/fd/255", shell);
    if (!is_file(path)) return std::nullopt;  // To read a pipe would take the text from the shell.
    const auto script = read_file(path);
    return script ? std::optional{*script + '\n' + command} : std::nullopt;
}

/// For a file that the shell has sourced. One whose name has a variable, or that is not found, may.
bool sourced_file_may_trap(pid_t shell, const std::string& name, int signal, int depth) {
    constexpr int deepest = 4;
    const std::filesystem::path path = std::filesystem::path{fmt::format("/proc/{}/cwd", shell)} / name;
    const auto text = depth < deepest && is_file(path) ? read_file(path) : std::nullopt;
    return !text || may_trap(*text, signal, [&](const std::string& inner) {
        return sourced_file_may_trap(shell, inner, signal, depth + 1);
    });
}

/// With a trap on EXIT, bash catches every fatal signal, only to run that trap and die. /proc does not tell such a
/// handler from a trap on the signal, so the script has to.
bool catches_only_to_exit(pid_t shell, int signal, ScriptReader& reader) {
    return process_catches(shell, SIGVTALRM) && reader.confirms([=] {
        const auto script = read_script_of(shell);
        return script && !may_trap(*script, signal, [=](const std::string& name) {
                   return sourced_file_may_trap(shell, name, signal, 0);
               });
    });
}

}  // namespace

bool ScriptReader::confirms(const std::function<bool()>& question) {
    if (!deadline_) deadline_ = Clock::now() + timeout_;
    if (Clock::now() >= *deadline_) return false;
    try {
        const auto answer = HelperProcess{[&]() -> std::string { return question() ? "yes" : "no"; }}.await(*deadline_);
        if (!answer) deadline_ = TimePoint{};
        return answer == "yes";
    } catch (const Failure&) {
        return false;  // At the limit on processes, the keeper must go on.
    }
}

bool is_shell_name(std::string_view file) {
    constexpr auto shells = std::to_array<std::string_view>(
        {"sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "ksh93", "mksh", "csh", "bsd-csh", "tcsh", "fish"});
    // The name may go on, as in "zsh-5.9" and "bash (deleted)".
    return std::ranges::any_of(shells, [&](std::string_view shell) {
        return file.starts_with(shell) && (file == shell || file[shell.size()] == '-' || file[shell.size()] == ' ');
    });
}

bool is_shell(pid_t pid) {
    // The name that ps shows is the script's.
    return is_shell_name(read_link(fmt::format("/proc/{}/exe", pid)).filename().string());
}

bool is_shell_script(const std::string& path, ScriptReader& reader) {
    return reader.confirms([&] {
        std::array<char, 256> start{};  // As much as the kernel reads.
        std::ifstream{path}.getline(start.data(), start.size());
        const std::string line = start.data();
        return line.starts_with("#!") && std::ranges::any_of(words(line.substr(2)), [](const std::string& word) {
                   return is_shell_name(std::filesystem::path{word}.filename().string());
               });
    });
}

bool may_trap(const std::string& script, int signal, const FileQuestion& file_may_trap) {
    return std::ranges::any_of(split(script, '\n'), [&](const std::string& whole) {
        const std::string line = without_comment(whole);
        return line_may_trap(line, signal) || runs_text_that_may_trap(line, file_may_trap);
    });
}

bool handles_signal(pid_t pid, int signal, ScriptReader& reader) {
    // Shells block signals whenever they start a command.
    if (is_shell(pid)) return process_catches(pid, signal) && !catches_only_to_exit(pid, signal, reader);
    return process_catches(pid, signal) || process_awaits(pid, signal);
}

std::vector<Descendant> topmost_handlers(pid_t child, int signal, ScriptReader& reader) {
    std::vector<Descendant> handlers;
    std::set<pid_t> passed_over{child};
    for (Descendant& process : list_descendants(child)) {
        if (!passed_over.contains(process.parent)) continue;
        if (handles_signal(process.pid, signal, reader)) {
            handlers.push_back(std::move(process));
        } else {
            passed_over.insert(process.pid);
        }
    }
    return handlers;
}

}  // namespace dlaunch
