#pragma once

// Between an agent and its keeper, which are always the same build.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// Comes with two descriptors: the rank's standard output and error.
struct SpawnRank {
    int rank = 0;
    std::string path;
    std::vector<std::string> words;
    std::vector<std::string> environment;
    /// Empty for the keeper's own.
    std::string directory;
    std::optional<unsigned> umask;
    bool inherit_input = false;
    std::vector<int> cpus;
};

struct AllSpawned {};

/// Signals each rank's process group, and kills what is left after `grace`.
struct StopRanks {
    int signal = 0;
    Duration grace{};
    bool from_scheduler = false;
};

/// Signals each rank, and not its children.
struct NudgeRanks {
    int signal = 0;
    bool from_scheduler = false;
};

/// The ranks die at this reading of the monotonic clock, unless another lease comes first.
struct Lease {
    std::int64_t end = 0;
};

struct RankExited {
    int rank = 0;
    int pid = 0;
    int exit_code = 0;
    int signal = 0;
    /// It was alive when dlaunch signalled it, and did not die of some other signal.
    bool provoked = false;
};

struct LeaseRanOut {};

struct SpawnFailed {
    int error = 0;
};

/// No process of the attempt is left, except those that even SIGKILL did not end.
struct Cleared {
    std::vector<int> unkillable;
};

using KeeperMessage =
    std::variant<SpawnRank, AllSpawned, StopRanks, NudgeRanks, Lease, RankExited, LeaseRanOut, SpawnFailed, Cleared>;

[[nodiscard]] std::string encode_keeper(const KeeperMessage& message);
[[nodiscard]] std::optional<KeeperMessage> decode_keeper(std::string_view body);

}  // namespace dlaunch
