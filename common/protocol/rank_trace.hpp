#pragma once

// What a rank's collectives show, and what follows from that. Field order is wire format: add at the end only.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// How long an agent gives the hooks in its ranks to answer.
inline constexpr Duration hook_timeout = 7s;
inline constexpr int most_arrivals = 2000;
inline constexpr std::int64_t most_traces_per_rank = 64;
/// The `number` of a trace that sums up all ranks, as one from NCCL's RAS does in a look without details.
inline constexpr int whole_job = -1;
/// The `address` of a trace that stands for every process that RAS has not named.
inline constexpr std::string_view unnamed_processes = "*";

/// Asks for a RankTrace of each process that has process groups.
struct TraceRequest {
    /// Also their groups and collectives.
    bool detailed = false;
    /// Processes that have been quiet for less long need not find out whether they wait.
    Duration patience{};
    /// For how many of its last collectives each is to say when it came to them.
    int arrivals = 0;
    /// This agent is the one to follow NCCL's RAS for the whole job, if no hook of its ranks has a trace.
    bool ask_ras = false;
    /// The agents of these ranks add their RankStates and their evidence, as they would for details.
    std::vector<int> evidence_of;
};

struct ProcessGroup {
    /// The same in all members.
    std::string name;
    std::string description;
    /// 0 if it is not known.
    int size = 0;
};

/// One collective of one process, or a send or receive.
struct Collective {
    std::string group;
    std::string backend;
    /// Members count alike in each group and backend, from 1.
    std::int64_t number = 0;
    std::string operation;
    /// Its inputs, as in "Float[16, 2]".
    std::string tensors;
    std::int64_t elements = 0;
    bool finished = false;
    bool is_message = false;
    /// For a message: the `number` of the RankTrace at its other end.
    std::optional<int> peer;
    /// The program's frame that began it, if that is known.
    std::string place;
};

/// When a process came to consecutive collectives of one group and backend.
struct Arrivals {
    std::string group;
    std::string backend;
    int group_size = 0;
    std::int64_t first_number = 0;
    /// How long before the status was made it came to the first; then the time from each to the next.
    Duration first_age{};
    std::vector<Duration> gaps;
    /// The positions of those that end a step of training, the first being at 0.
    std::vector<int> step_ends;
};

/// A child of a rank that is in the middle of some work, as a data loader's worker is with a batch.
struct WorkerState {
    int pid = 0;
    std::string place;
    std::string stack;
};

/// One process that has process groups. A rank has one, unless it starts its own.
struct RankTrace {
    int rank = 0;
    /// What the process itself takes for its rank.
    int number = 0;
    int pid = 0;
    /// If not, it is stopped or holds the GIL, and nothing below but its stack is known.
    bool answered = false;
    /// Since it last began or finished a collective or a message.
    Duration quiet_for{};
    /// It waits for other ranks: in the first unfinished one of its `collectives`, or else in a call without a record.
    bool waiting = false;
    /// How much of its last steps the main thread has spent in calls that wait for other ranks.
    int blocked_percent = 0;
    /// The processor time that this trace took it.
    Duration cost{};
    std::vector<ProcessGroup> groups;
    std::vector<Collective> collectives;
    std::vector<Arrivals> arrivals;
    /// As in a RankState. Empty where that has this process's.
    std::string stack;
    std::string place;
    /// From RAS, which knows a process only by its node's address and its pid. The daemon finds its rank and number.
    std::string address;
    /// From RAS: the error that NCCL has for it, if any.
    std::string error;
};

/// Something amiss on a node, such as a link that is down.
struct NodeEvidence {
    /// A fault stops collectives, a symptom follows from a fault somewhere, and a job can go on beside a hint.
    enum class Kind : int { fault, symptom, hint };
    std::string host;
    std::string text;
    Kind kind = Kind::hint;
};

/// The daemon's verdict on collectives that stand still or are held up.
struct WatchFinding {
    enum class Kind : int { missing, astray, network, slow };
    Kind kind = Kind::missing;
    /// Those that it names, as far as a message has room.
    std::vector<int> ranks;
    /// One printable line, and then any number.
    std::string headline;
    std::string details;
};

[[nodiscard]] std::string_view name_of(WatchFinding::Kind kind);

}  // namespace dlaunch
