#include "agent/plan/program.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"

namespace dlaunch {
namespace {

bool has_slash(const std::string& name) { return name.find('/') != std::string::npos; }

/// The Python that pip installed this dlaunch for, if it did, and if this host has that Python.
std::optional<std::filesystem::path> find_own_python() {
    const std::filesystem::path folder = own_executable().parent_path();
    const auto script = read_file(folder / "dlaunch-python", PATH_MAX);
    if (!script || !script->starts_with("#!")) return std::nullopt;
    std::filesystem::path python = split(script->substr(2), '\n').front();
    // For a path that a #! line cannot hold, uv goes through the shell. It installs only into environments.
    if (python == "/bin/sh") python = folder / "python";
    return is_executable_file(python) ? std::optional{python} : std::nullopt;
}

Command python_command(const ProgramSearch& search, const std::vector<std::string>& rest) {
    const Environment& environment = *search.environment;
    const auto command = [&rest](const std::filesystem::path& path, const std::string& name) {
        Command made{path, {name, "-u"}, true};
        extend(made.words, rest);
        return made;
    };
    std::optional<std::string> path;
    if (const auto chosen = lookup(environment, "PYTHON_EXEC")) {
        path = has_slash(*chosen) ? std::filesystem::path{*chosen} : find_in_path(*chosen, environment);
        if (!path || !is_executable_file(*path)) {
            if (search.may_be_elsewhere) return command({}, *chosen);
            throw Failure{exit_code::not_found,
                          fmt::format("PYTHON_EXEC is {}, but {} has no such program; correct or unset it",
                                      quote(*chosen), this_host())};
        }
    }
    if (!path && search.python_from_path) path = find_python_in_path(environment);
    // The Python API names its own interpreter, which other hosts may lack.
    if (const auto caller = lookup(environment, "DLAUNCH_CALLER_PYTHON");
        !path && caller && is_executable_file(*caller))
        path = caller;
    if (!path) path = find_own_python();
    if (!path) path = find_python_in_path(environment);
    if (!path) {
        if (search.may_be_elsewhere) return command({}, "python3");
        throw Failure{
            exit_code::not_found,
            fmt::format("neither python nor python3 is in PATH on {}; activate your environment, or set PYTHON_EXEC",
                        this_host())};
    }
    return command(*path, *path);
}

Command python_script(const ProgramSearch& search, const std::string& path) {
    Command command = python_command(search, {path.starts_with('-') ? "./" + path : path});
    command.script = path;
    return command;
}

bool has_python_shebang(const std::filesystem::path& path) {
    const std::string first_line = split(read_file(path, 256).value_or(""), '\n').front();
    return first_line.starts_with("#!") && first_line.find("python") != std::string::npos;
}

/// The slip that has put a word where the program's name should be. Empty if it looks like a name.
std::string explain_stray_word(std::string_view word) {
    // The hyphens, dashes and minus signs that word processors and web pages put in place of "-" or "--".
    constexpr auto dashes =
        std::to_array<std::string_view>({"\u2010", "\u2011", "\u2012", "\u2013", "\u2014", "\u2212", "\uff0d"});
    if (std::ranges::any_of(dashes, [&](std::string_view dash) { return word.starts_with(dash); }))
        return fmt::format("{} begins with a typographic dash; type the option again, with --", quote(word));
    if (word.starts_with("\u00a0"))
        return fmt::format("{} begins with a no-break space, as text from a web page may; type it again", quote(word));
    if (trim(word).empty() || trim(word).starts_with("--")) {
        return fmt::format(
            "{} stands where the program's name should; look for a blank or a Windows line end after a backslash",
            quote(word));
    }
    const std::size_t end = word.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    if (end == 0 || end == std::string_view::npos || word[end] != '=') {
        if (!contains(word, " -") && !contains(word, ".py ") && !word.starts_with("python ")) return {};
        return fmt::format("{} is one word, and looks like a whole command; remove the quotes around it", quote(word));
    }
    // The value may be a secret.
    return fmt::format("{}=... stands where the program's name should; put a variable before dlaunch, or after -x",
                       word.substr(0, end));
}

/// For a word that cannot be run, and that a script follows. `hostname -i`, for one, may print two addresses.
std::string suggest_later_script(const Program& program) {
    const auto script = std::ranges::find_if(
        program.arguments, [](const std::string& word) { return word.ends_with(".py") && is_file(word); });
    if (script == program.arguments.end() || program.name.ends_with(".py")) return {};
    if (std::filesystem::path{program.name}.filename().native().starts_with("python"))
        return fmt::format(". Leave that word out, and each node runs {} with its own Python", quote(*script));
    return fmt::format(". If {} is the program, an option before it has lost its name, or has two words as its value",
                       quote(*script));
}

[[noreturn]] void explain_absence(const Program& program, bool python_allowed) {
    const std::string& name = program.name;
    if (name.ends_with(".toml"))
        throw Failure{is_file(name) ? exit_code::not_executable : exit_code::not_found,
                      fmt::format("{} is not a program; to run a job file, write --job before it", quote(name))};
    if (::access(name.c_str(), F_OK) == 0) {
        throw Failure{exit_code::not_executable,
                      fmt::format("{} on {}{}{}", quote(name), this_host(),
                                  is_file(name) ? " is not executable; chmod +x it, or put its interpreter before it"
                                                : " is not a program; to run a Python package, use -m",
                                  suggest_later_script(program))};
    }
    if (const std::string slip = explain_stray_word(name); !slip.empty())
        throw Failure{exit_code::not_found, fmt::format("cannot find the program on {}: {}", this_host(), slip)};
    std::error_code unknown;
    const std::filesystem::path directory = std::filesystem::current_path(unknown);
    const std::string here = unknown ? "." : directory.native();
    const bool tried_py = python_allowed && !name.ends_with(".py");
    throw Failure{
        exit_code::not_found,
        fmt::format(
            "cannot find {}{} on {}{}; check the name, and that every node has the file{}", quote(name),
            tried_py ? fmt::format(" or {}", quote(name + ".py")) : "", this_host(),
            name.starts_with('/') ? "" : fmt::format(" in {}{}", printable(here), has_slash(name) ? "" : " or in PATH"),
            suggest_later_script(program))};
}

}  // namespace

std::optional<std::filesystem::path> find_python_in_path(const Environment& environment) {
    const auto python = find_in_path("python", environment);
    return python ? python : find_in_path("python3", environment);
}

Command resolve_program(const Program& program, const ProgramSearch& search) {
    const std::string& name = program.name;
    if (program.kind == Program::Kind::module) return python_command(search, {"-m", name});
    // The code is python/dlaunch/_rank.py, which the node need not have.
    if (program.kind == Program::Kind::python_call)
        return python_command(search, {"-c", "exec(__import__('os').environ.pop('DLAUNCH_CALL_CODE'))"});

    if (program.kind == Program::Kind::python_file && ::access(name.c_str(), F_OK) == 0)
        return python_script(search, name);
    const bool python_allowed = program.kind == Program::Kind::any;
    const bool python_file = python_allowed && name.ends_with(".py");
    if (python_file && is_file(name)) return python_script(search, name);
    if (is_executable_file(name)) {
        const std::string path = has_slash(name) ? name : "./" + name;
        return {path, {path}};
    }
    // The working directory wins over PATH: `dlaunch test` means test.py, not /usr/bin/test.
    if (python_allowed && is_file(name + ".py")) return python_script(search, name + ".py");
    if (python_allowed && is_file(name) && has_python_shebang(name)) return python_script(search, name);

    if (!has_slash(name)) {
        if (const auto path = find_in_path(name, *search.environment, python_file ? is_file : is_executable_file)) {
            return python_file ? python_script(search, *path) : Command{*path, {name}};
        }
    }
    if (search.may_be_elsewhere && ::access(name.c_str(), F_OK) != 0 && explain_stray_word(name).empty()) {
        const bool is_python = python_file || program.kind == Program::Kind::python_file;
        return is_python ? python_command(search, {name}) : Command{{}, {name}};
    }
    explain_absence(program, python_allowed);
}

}  // namespace dlaunch
