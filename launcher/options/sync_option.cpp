#include "launcher/options/sync_option.hpp"

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// The absolute path as a shell would write it, with the links that the user came by. Empty if that leads elsewhere.
std::filesystem::path logical_path(const std::filesystem::path& path, const Environment& environment) {
    std::filesystem::path name = (lookup(environment, "PWD").value_or("") / path).lexically_normal();
    if (!name.has_filename()) name = name.parent_path();
    std::error_code unreadable;
    return name.is_absolute() && std::filesystem::equivalent(name, path, unreadable) ? name : std::filesystem::path{};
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
    const std::filesystem::path logical = logical_path(folder, environment);
    if (!logical.empty() && logical != actual) options.sync.push_back(logical);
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
