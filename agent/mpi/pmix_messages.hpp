#pragma once

// Between an agent and the process that runs its PMIx server, which are always the same build.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace dlaunch {

/// The agent's first message.
struct PmixJob {
    std::string name;
    int size = 1;
    int first_rank = 0;
    int own_ranks = 1;
    /// The nodes' names, and the ranks of each, in PMIx's own notation.
    std::string node_map;
    std::string rank_map;
    std::string folder;
};

struct PmixListens {
    std::uint16_t port = 0;
};

struct PmixFailed {
    std::string why;
};

/// The library waits for a PmixAnswer before it lets the client go on.
struct PmixCall {
    enum class Kind : int { connected, finalized, aborted, fence };
    std::int64_t id = 0;
    Kind kind = Kind::connected;
    int rank = 0;
    int code = 0;
    std::string bytes;
};

struct PmixAnswer {
    std::int64_t id = 0;
    std::string bytes;
};

using PmixMessage = std::variant<PmixJob, PmixListens, PmixFailed, PmixCall, PmixAnswer>;

[[nodiscard]] std::string encode_pmix(const PmixMessage& message);
[[nodiscard]] std::optional<PmixMessage> decode_pmix(std::string_view body);

}  // namespace dlaunch
