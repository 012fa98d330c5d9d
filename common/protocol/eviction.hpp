#pragma once

// A node that a job has given up. Field order is wire format and a stored format: add at the end only.

#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// An agent with this feature passes --max-node-failures on, and a daemon obeys it.
inline constexpr std::string_view eviction_feature = "--max-node-failures";

struct Eviction {
    enum class Cause : int { failures, gpu_error, by_hand };
    std::string host;
    Cause cause = Cause::failures;
    /// A phrase, such as "it was the cause of 2 failed attempts".
    std::string reason;
    /// A line for each of its latest failures, the oldest first.
    std::vector<std::string> evidence;
};

[[nodiscard]] inline std::string_view name_of(Eviction::Cause cause) {
    if (cause == Eviction::Cause::failures) return "failures";
    if (cause == Eviction::Cause::gpu_error) return "gpu_error";
    return cause == Eviction::Cause::by_hand ? "by_hand" : "unknown";
}

}  // namespace dlaunch
