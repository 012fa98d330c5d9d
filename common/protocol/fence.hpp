#pragma once

// A fence gives every agent of an attempt what each has brought to it. Field order is wire format: add at the end only.

#include <cstdint>
#include <string>
#include <string_view>

namespace dlaunch {

inline constexpr std::string_view fence_feature = "fences";
/// With the framework's name after it, the `protocol` of the fence in which agents share their ranks' ports.
inline constexpr std::string_view framework_protocol = "--framework ";
/// What one message carries. A link has at most one such piece from the daemon on its way, so no heartbeat waits long.
inline constexpr std::size_t fence_piece_bytes = 60'000;
/// Of all agents together.
inline constexpr std::size_t most_fence_bytes = 64U << 20U;

/// A piece of what an agent brings. An empty one that is not the last says that the agent is on its way.
struct FenceEntry {
    int attempt = 0;
    /// Agents count an attempt's fences alike, from 0.
    int number = 0;
    std::int64_t offset = 0;
    std::string bytes;
    bool last = true;
    /// What the bytes are in, such as "PMIx". All agents must say the same.
    std::string protocol;
    /// Not if the agent has had the result, and repeats its entry only in case another has not.
    bool awaited = true;

    [[nodiscard]] bool is_announcement() const { return bytes.empty() && !last; }
};

/// A piece of all entries, joined in the order of the ranks. The first comes unasked, once every agent has entered.
struct FenceResult {
    int attempt = 0;
    int number = 0;
    std::int64_t offset = 0;
    std::string bytes;
    bool last = true;
};

/// Asks for the piece of a result that begins at `offset`.
struct FenceRead {
    int attempt = 0;
    int number = 0;
    std::int64_t offset = 0;
};

}  // namespace dlaunch
