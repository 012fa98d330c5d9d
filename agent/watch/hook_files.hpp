#pragma once

#include <array>
#include <filesystem>
#include <string_view>

namespace dlaunch {

struct HookSource {
    std::string_view name;
    std::string_view text;
};

/// The files of python/dlaunch/hook. The one that Python starts with is the last.
[[nodiscard]] std::array<HookSource, 3> hook_sources();

/// Blocks. Writes those that the scratch folder lacks, and makes the others look new to programs that remove old
/// files. If that fails, ranks run without the hook.
void write_hook(const std::filesystem::path& scratch);

}  // namespace dlaunch
