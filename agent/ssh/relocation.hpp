#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/plan/spec.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// How a host's folders differ from the launcher's. Field order is wire format: add at the end only.
struct Relocation {
    /// The launcher's names for the folder of --sync, if this host has a copy of it.
    std::vector<std::string> sources;
    std::string copy;
};

/// Rewrites the launcher's paths for a host that does not share its folders.
class Relocator {
public:
    using Exists = std::function<bool(const std::string& path)>;

    Relocator(Relocation relocation, Exists exists) : relocation_{std::move(relocation)}, exists_{std::move(exists)} {}

    /// Points the paths in the command and the options at the copy.
    void adapt(AgentSpec& spec) const;
    /// Does the same for the launcher's variables, and leaves out what means nothing here, so that the host's own
    /// values apply.
    [[nodiscard]] Environment adapt(Environment forwarded, const std::string& launcher_home,
                                    const Environment& own) const;

private:
    [[nodiscard]] std::string move_path(const std::string& path) const;
    /// Paths begin at the start of the text, or after = : or a comma.
    [[nodiscard]] std::string move_paths_in(std::string_view text) const;
    [[nodiscard]] bool is_missing(const std::string& path) const { return path.starts_with('/') && !exists_(path); }
    [[nodiscard]] std::string merge_search_paths(const std::string& forwarded, const std::string& own) const;

    Relocation relocation_;
    Exists exists_;
};

}  // namespace dlaunch
