#pragma once

// A look at running ranks. Field order is wire format: add at the end only.

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/history.hpp"
#include "common/protocol/intervention.hpp"
#include "common/protocol/rank_trace.hpp"
#include "common/time.hpp"

namespace dlaunch {

enum class Depth : int {
    states = 0,
    /// Also the stacks that can be read without pausing a rank.
    gentle_stacks = 1,
    stacks = 2,
};

/// How long an agent gives the programs that read stacks.
inline constexpr Duration stack_timeout = 10s;

struct RankState {
    enum class Life : int { starting, running, stopped, in_kernel, exited, unknown };
    int rank = 0;
    Life life = Life::unknown;
    std::string host;
    int node_rank = 0;
    int pid = 0;
    std::string gpus;
    int exit_code = 0;
    int signal = 0;
    /// Empty if it has written nothing.
    std::optional<Duration> since_output;
    /// This end of each of its connections to MASTER_PORT.
    std::vector<std::string> store_sockets;
    /// One frame to a line, the innermost first.
    std::string stack;
    /// Why the stack is only the kernel's word for the rank's state, and what to install.
    std::string stack_advice;
    /// In transit: both are those of the rank before.
    bool same_stack = false;
    /// It reads its terminal, in a detached job.
    bool waits_for_input = false;
    /// The innermost frame that is the program's own, if the stack is Python's.
    std::string place;
    std::vector<WorkerState> workers;
    /// What the node sees amiss with its processes, each a phrase such as "waits for the disk, on /data/x".
    std::vector<std::string> evidence;
    /// The pids of the rank and of those below it, by which traces from RAS are matched to it.
    std::vector<int> processes;
};

/// A client of the ranks' store with a request that has not been answered.
struct StoreWait {
    std::string socket;
    /// One of the missing keys, or the barrier's name.
    std::string key;
    /// For a barrier: how many members it needs.
    int members = 0;
};

struct RankStatus {
    /// That of the Inquire or the Query.
    int id = 0;
    std::vector<RankState> ranks;
    std::vector<StoreWait> waits;
    /// How many clients have come to the store and gone again.
    int departed_clients = 0;
    /// From the daemon: what the job is doing, and who is not part of the round.
    std::string state;
    std::vector<std::string> spares;
    /// No more parts follow.
    bool last = true;
    /// From an agent, for a TraceRequest.
    std::vector<RankTrace> traces;
    /// The agent's own clock when it made those, as in a Heartbeat.
    std::int64_t made_at = 0;
    std::vector<NodeEvidence> node_evidence;
    /// From the daemon: those that hold now.
    std::vector<WatchFinding> findings;
    /// From the daemon, in place of all else but the state: for a Query that asks for it, and before the job's Verdict.
    std::optional<JobHistory> history;
    /// From the daemon: the hosts of the nodes that it has evicted.
    std::vector<std::string> evicted;
    /// In place of all else, for a Query that has an Intervention.
    std::optional<InterventionReply> intervention;
};

/// The id of a RankStatus that no dlaunchctl waits for, and whose history is for the job's report.
inline constexpr int report_query_id = 0;

/// Cuts a status into parts that each fit a frame.
[[nodiscard]] std::vector<RankStatus> split_status(RankStatus status);
void merge_status(RankStatus part, RankStatus& whole);

/// About how many bytes it takes to keep, which is more than on the wire.
[[nodiscard]] std::size_t memory_of(const RankState& rank);
[[nodiscard]] std::size_t memory_of(const RankTrace& trace);

[[nodiscard]] std::string_view name_of(RankState::Life life);

}  // namespace dlaunch
