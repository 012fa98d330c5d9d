#include "agent/plan/working_directory.hpp"

#include <unistd.h>

#include "common/failure.hpp"
#include "common/os/logical_path.hpp"

namespace dlaunch {
namespace {

std::filesystem::path with_own_home(const std::string& path, const Environment& environment) {
    if (path != "~" && !path.starts_with("~/")) return path;
    const auto home = lookup(environment, "HOME");
    if (!home) {
        throw Failure{
            exit_code::cannot_run,
            fmt::format("--chdir is {}, but HOME is not set on {}; give the whole path", quote(path), this_host())};
    }
    return *home + path.substr(1);
}

std::string_view advise_on_directory(const std::filesystem::path& base, const std::string& wanted) {
    if (wanted.empty())
        return "start dlaunch from one that every node has, name one with --chdir, or start it in a project's folder "
               "and send that over ssh with `--sync .`";
    if (base.empty()) return "correct --chdir";
    return wanted.starts_with('/') ? "give --chdir a folder that every node has; '~/...', in quotes, is each node's "
                                     "home. --sync copies a folder, but only over ssh"
                                   : "give --chdir a folder that every node has";
}

}  // namespace

std::filesystem::path enter_working_directory(const std::filesystem::path& base, const std::string& wanted,
                                              Environment& environment) {
    const std::filesystem::path path = wanted.empty() ? base : base / with_own_home(wanted, environment);
    if (path.empty()) return {};
    if (::chdir(path.c_str()) != 0) {
        const int cause = errno;
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot enter the working directory {} on {}: {}; {}", quote(path.native()),
                                  this_host(), error_text(cause), advise_on_directory(base, wanted))};
    }
    const std::filesystem::path name =
        wanted.empty() ? base : name_working_directory(lookup(environment, "PWD").value_or("") / path);
    environment["PWD"] = name;
    return name;
}

}  // namespace dlaunch
