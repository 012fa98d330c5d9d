#include "agent/plan/hook_variables.hpp"

#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view hook_folder_name = "dlaunch-python-hook";

}  // namespace

std::filesystem::path hook_folder(const std::filesystem::path& scratch) { return scratch / hook_folder_name; }

std::filesystem::path last_trace_file(const std::filesystem::path& heartbeat_file) {
    return heartbeat_file.native() + "_trace";
}

void forget_outer_hooks(Environment& environment) {
    const auto path = environment.find("PYTHONPATH");
    if (path == environment.end()) return;
    std::vector<std::string> folders = split(path->second, ':');
    std::erase_if(folders, [](const std::string& folder) {
        return folder.ends_with(hook_folder_name) || folder.ends_with(fmt::format("{}/", hook_folder_name));
    });
    path->second = join(folders, ":");
    if (folders.empty()) environment.erase(path);
}

void add_hook(const std::filesystem::path& scratch, Environment& environment) {
    if (contains(scratch.native(), ":")) return;  // PYTHONPATH cannot hold it.
    std::string& path = environment["PYTHONPATH"];
    // The slash tells sitecustomize.py that it was empty.
    path = fmt::format("{}{}{}", hook_folder(scratch).native(), path.empty() ? "/" : ":", path);
}

}  // namespace dlaunch
