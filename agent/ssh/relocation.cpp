#include "agent/ssh/relocation.hpp"

#include <algorithm>
#include <array>

#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr auto search_paths = std::to_array<std::string_view>({"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"});

/// Each names something that is installed, and so is wrong wherever that is missing.
constexpr auto installation_variables =
    std::to_array<std::string_view>({"VIRTUAL_ENV", "PYTHONHOME", "CUDA_HOME", "CUDA_PATH", "SSL_CERT_FILE",
                                     "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});

constexpr std::string_view path_separators = "=:,";

bool lies_in(std::string_view path, std::string_view folder) {
    return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

}  // namespace

void Relocator::adapt(AgentSpec& spec) const {
    for (std::string* path : {&spec.directory, &spec.program.name, &spec.output.log_dir}) *path = move_path(*path);
    for (std::vector<std::string>* list : {&spec.program.arguments, &spec.extra_environment, &spec.wrapper.words}) {
        for (std::string& text : *list) text = move_paths_in(text);
    }
}

Environment Relocator::adapt(Environment forwarded, const std::string& launcher_home, const Environment& own) const {
    for (auto& [name, value] : forwarded) value = move_paths_in(value);
    for (const std::string_view name : search_paths) {
        const auto entry = forwarded.find(name);
        if (entry == forwarded.end()) continue;
        entry->second = merge_search_paths(entry->second, lookup(own, name).value_or(""));
        if (entry->second.empty()) forwarded.erase(entry);
    }
    // conda's variables only make sense together.
    const bool lacks_conda = is_missing(lookup(forwarded, "CONDA_PREFIX").value_or(""));
    const bool lacks_home = is_missing(launcher_home);
    std::erase_if(forwarded, [&](const auto& variable) {
        const auto& [name, value] = variable;
        if (std::ranges::count(search_paths, name) > 0) return false;
        return (lacks_conda && name.starts_with("CONDA_")) || (lacks_home && lies_in(value, launcher_home)) ||
               (std::ranges::count(installation_variables, name) > 0 && is_missing(value));
    });
    return forwarded;
}

std::string Relocator::move_path(const std::string& path) const {
    for (const std::string& source : relocation_.sources) {
        if (!lies_in(path, source)) continue;
        const std::string moved = relocation_.copy + path.substr(source.size());
        // What was not sent, such as a data set, may be here under its own name.
        return !exists_(moved) && exists_(path) ? path : moved;
    }
    return path;
}

std::string Relocator::move_paths_in(std::string_view text) const {
    std::string result;
    while (true) {
        // A separator in the folder's own name does not end the path.
        std::size_t prefix = 0;
        for (const std::string& source : relocation_.sources) {
            if (text.starts_with(source)) prefix = std::max(prefix, source.size());
        }
        const std::size_t end = text.find_first_of(path_separators, prefix);
        result += move_path(std::string{text.substr(0, end)});
        if (end == std::string_view::npos) return result;
        result += text[end];
        text.remove_prefix(end + 1);
    }
}

/// What the user has put in front of the entries that both hosts have stays in front. Then come the host's own, so
/// that its Python is found before a system's.
std::string Relocator::merge_search_paths(const std::string& forwarded, const std::string& own) const {
    std::vector<std::string> entries = split(forwarded, ':');
    std::erase_if(entries, [this](const std::string& entry) { return is_missing(entry); });
    const std::vector<std::string> own_entries = own.empty() ? std::vector<std::string>{} : split(own, ':');
    const auto is_own = [&](const std::string& entry) { return std::ranges::count(own_entries, entry) > 0; };

    const auto first_common = std::ranges::find_if(entries, is_own);
    std::vector<std::string> merged{entries.begin(), first_common};
    extend(merged, own_entries);
    std::remove_copy_if(first_common, entries.end(), std::back_inserter(merged), is_own);
    return join(merged, ":");
}

}  // namespace dlaunch
