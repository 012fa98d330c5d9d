#pragma once

#include <filesystem>
#include <optional>

#include "common/failure.hpp"

namespace dlaunch {

/// `name` as a shell would write it: with the links that the user came by, and without dots. Nothing unless that is
/// absolute and leads to `folder`, as it may not after a stale PWD or a `..` behind a link.
[[nodiscard]] inline std::optional<std::filesystem::path> logical_path(std::filesystem::path name,
                                                                       const std::filesystem::path& folder) {
    name = name.lexically_normal();
    if (!name.has_filename()) name = name.parent_path();
    std::error_code unreadable;
    if (!name.is_absolute() || !std::filesystem::equivalent(name, folder, unreadable)) return std::nullopt;
    return name;
}

/// The working directory by the user's name for it, if that holds: other nodes may mount a linked folder somewhere
/// else. Throws a Failure.
[[nodiscard]] inline std::filesystem::path name_working_directory(const std::filesystem::path& name) {
    if (const auto logical = logical_path(name, ".")) return *logical;
    std::error_code error;
    std::filesystem::path actual = std::filesystem::current_path(error);
    if (!error) return actual;
    throw Failure{exit_code::cannot_run,
                  fmt::format("cannot tell the working directory on {}: {}", this_host(), error.message())};
}

}  // namespace dlaunch
