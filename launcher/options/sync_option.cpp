#include "launcher/options/sync_option.hpp"

#include "common/failure.hpp"
#include "common/os/logical_path.hpp"

namespace dlaunch {
namespace {

bool holds_home(const std::filesystem::path& folder, const Environment& environment) {
    std::error_code unreadable;
    std::filesystem::path home = std::filesystem::canonical(lookup(environment, "HOME").value_or(""), unreadable);
    for (; home.has_relative_path(); home = home.parent_path()) {
        if (std::filesystem::equivalent(home, folder, unreadable)) return true;
    }
    return false;
}

}  // namespace

void apply_sync_option(const std::string& folder, const Environment& environment, Options& options) {
    if (folder.empty()) return;
    std::error_code error;
    const std::filesystem::path actual = std::filesystem::canonical(folder, error);
    if (error || !std::filesystem::is_directory(actual, error) || actual == actual.root_path()) {
        reject_input("--sync takes the folder of a project, and {} on {} is not one{}", quote(folder), this_host(),
                     error ? ": " + error.message() : "");
    }
    if (holds_home(actual, environment)) {
        reject_input(
            "--sync would send all of your home on {}, with its keys, as part of {}; put the code into a folder of its "
            "own, and name that",
            this_host(), quote(actual.native()));
    }
    const auto logical = logical_path(std::filesystem::path{lookup(environment, "PWD").value_or("")} / folder, folder);
    if (logical && *logical != actual) options.sync.push_back(*logical);
    options.sync.push_back(actual);

    AgentSpec& spec = options.spec;
    const std::filesystem::path root = options.sync.front();
    if (spec.directory.empty()) {
        spec.directory = root;
    } else if (!spec.directory.starts_with('~')) {
        spec.directory = root / spec.directory;
    }

    // A shell completes the program's name from here, as in `--sync project project/train.py`.
    const std::filesystem::path program = spec.program.name;
    if (program.is_absolute() || !program.has_parent_path() ||
        std::filesystem::exists(spec.directory / program, error) || !std::filesystem::exists(program, error))
        return;
    spec.program.name = std::filesystem::canonical(program.parent_path(), error) / program.filename();
}

}  // namespace dlaunch
