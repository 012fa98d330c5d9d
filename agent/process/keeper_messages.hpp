#pragma once

// Between an agent and its keeper, which are always the same build.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// The rank number that stands for the preload template, from which ranks are forked. It outlives attempts.
inline constexpr int template_rank = -1;
/// The same for the shell that runs --setup. It stays until the job ends, as the subreaper of what the text has
/// started.
inline constexpr int setup_rank = -2;

/// Comes with the rank's three standard streams, and then its socket for PMI-1 if it has one.
struct SpawnRank {
    int rank = 0;
    std::string path;
    std::vector<std::string> words;
    std::vector<std::string> environment;
    /// Empty for the keeper's own.
    std::string directory;
    std::optional<unsigned> umask;
    std::vector<int> cpus;
    /// The path is that of --wrap's program.
    bool wrapped = false;
    bool has_pmi_socket = false;
    std::vector<int> ignored_signals;
};

/// A rank that the template has forked and orphaned. Comes with a pipe, on which it waits for a byte.
struct AdoptRank {
    int rank = 0;
    int pid = 0;
};

struct AllSpawned {};

struct KillTemplate {};

/// Comes with the socket to the daemon. While the keeper holds it, the daemon does not see it close; so an
/// orderly close proves that the ranks are dead, even if the agent was killed.
struct HoldLink {};
struct ReleaseLink {};

/// A rank has begun to use this PMI-1 store, and may leave shared memory behind.
struct Pmi1Began {
    std::string store_name;
};

/// Signals each rank's process group, and kills what is left after `grace`.
struct StopRanks {
    int signal = 0;
    Duration grace{};
    bool from_scheduler = false;
    /// Ranks that seem to be dying of an error of their own, and get some time to do so first.
    std::vector<int> deferred;
};

/// Signals each rank's program, and not its children.
struct SignalRanks {
    int signal = 0;
    bool from_scheduler = false;
};

/// Stops every process of the job, or continues them. In between, the node counts as suspended.
struct SuspendRanks {
    bool suspended = true;
};

/// The ranks die at this reading of the monotonic clock, unless another lease comes first.
struct Lease {
    std::int64_t end = 0;
    Duration length{};
    /// The ranks of a suspended node may be held past the end, because the daemon hangs up before it replaces them.
    bool may_hold = false;
};

struct RankStarted {
    int rank = 0;
    int pid = 0;
    /// Its program could not be run, so it is about to exit.
    bool failed = false;
};

struct RankExited {
    int rank = 0;
    int pid = 0;
    int exit_code = 0;
    int signal = 0;
    /// It was alive when dlaunch signalled it, and did not die of some other signal.
    bool provoked = false;
};

/// No process of these ranks had a handler for the signal.
struct SignalUnhandled {
    int signal = 0;
    std::vector<int> ranks;
};

/// The signal has killed the rank's script, and not the program below it. That process is the rank from now on.
struct ScriptKilled {
    int rank = 0;
    int signal = 0;
    int program_pid = 0;
};

struct LeaseRanOut {};

struct SpawnFailed {
    int error = 0;
};

/// No process of the attempt is left, except those that even SIGKILL did not end.
struct Cleared {
    std::vector<int> unkillable;
};

using KeeperMessage = std::variant<SpawnRank, AllSpawned, StopRanks, SignalRanks, Lease, RankExited, LeaseRanOut,
                                   SpawnFailed, Cleared, RankStarted, AdoptRank, KillTemplate, HoldLink, ReleaseLink,
                                   SuspendRanks, SignalUnhandled, ScriptKilled, Pmi1Began>;

[[nodiscard]] std::string encode_keeper(const KeeperMessage& message);
[[nodiscard]] std::optional<KeeperMessage> decode_keeper(std::string_view body);

}  // namespace dlaunch
