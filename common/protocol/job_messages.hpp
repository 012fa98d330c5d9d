#pragma once

// What an agent and the daemon say to each other. Field order is wire format: add at the end only.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/protocol/eviction.hpp"
#include "common/protocol/failure_evidence.hpp"
#include "common/protocol/fence.hpp"
#include "common/protocol/node_report.hpp"
#include "common/protocol/rank_status.hpp"
#include "common/time.hpp"

namespace dlaunch {

inline constexpr std::size_t job_frame_limit = 64U << 10U;
inline constexpr int most_members = 1 << 17;
inline constexpr int most_ranks_per_member = 4096;

/// How a job ended: the same on every node that hears it.
struct Verdict {
    int exit_code = 0;
    std::string reason;
    FailureEvidence details;
    /// The daemon gave it to the whole job. Any other may end just one node's part.
    bool of_job = false;
    /// Of agents that share an output, this one reports it in full.
    bool lead = true;
    /// The nodes that were evicted and have not been taken back, also if the job has succeeded.
    std::vector<Eviction> evicted;
};

/// An agent that srun or mpirun started as one of several on its node. It runs one rank, and keeps its numbers.
struct Task {
    int rank = 0;
    std::optional<int> local_rank;
};

/// The libraries that pick a network interface by themselves, as positions in the lists below.
enum Library : std::size_t { nccl, gloo, library_count };

/// How a job changes size and recovers.
struct Recovery {
    /// The fewest agents that can run it; 0 for a job of a fixed size.
    int least_members = 0;
    int member_multiple = 1;
    /// Agents that were started beyond the job's size.
    int spares = 0;
    /// How long a job that could start, or grow, waits for one more agent.
    Duration last_call = 3s;
    std::vector<int> no_restart_on;
    /// After how many failed attempts that it has caused a node is evicted; 0 for never.
    int max_node_failures = 0;

    [[nodiscard]] bool elastic() const { return least_members > 0; }
    [[nodiscard]] bool expects_losses() const { return elastic() || spares > 0; }
};

// From an agent.

struct Join {
    /// Random, so that an agent can be told from its twin and recognised after a lost connection.
    std::string agent;
    std::string host;
    int pid = 0;
    /// How many agents the job has at most, not counting spares.
    int members = 1;
    std::optional<int> node_rank;
    std::optional<Task> task;
    int ranks = 1;
    std::string role;
    int max_restarts = 0;
    bool hosted_store = true;
    /// Zero for an agent that is alone with a daemon in its own process.
    Duration heartbeat_timeout{};
    Duration join_timeout{};
    /// The agent has been given ranks before, so a daemon that does not know it must not start them again.
    bool resuming = false;
    /// Where other nodes may reach this one.
    std::vector<std::string> addresses;
    /// The user chose those addresses, so no other may be tried.
    bool addresses_fixed = false;
    /// The user named the first node with --master-addr, and ranks should see that name.
    bool master_named = false;
    /// Why this agent cannot take part, for example a missing program.
    std::optional<Verdict> fault;
    /// One for each Library: the address that it would pick by itself. Empty where the user has chosen.
    std::vector<std::string> library_addresses;
    NodeReport report;
    Recovery recovery;
    /// How often it has been dismissed. The ranks of its earlier lives are dead.
    int life = 0;
    Duration stall_warning{};
    Duration hang_timeout{};
    /// For lists of jobs. The arguments stay on the node, since they may hold secrets.
    std::string program;
    /// Random, and the same for all agents that one launcher starts. Empty for a peer.
    std::string launch;
    /// Its launcher has seen the job run, so a daemon that does not know the job must not start it.
    bool job_has_begun = false;
    /// How long ago the agent was started. It tells a late peer of a job that has ended from the first of a new one.
    Duration age{};
    /// Equal for agents that derive the same keys for the store, and no secret. Empty without --store-tls.
    std::string store_key_id;
};

struct Heartbeat {
    /// The agent's own clock. The daemon only echoes it.
    std::int64_t sent_at = 0;
    /// Another node may take its place once its lease has ended: its ranks die then, and it claims no success alone.
    bool fenced = false;
};

struct StoreOpened {
    int attempt = 0;
    std::uint16_t port = 0;
    /// Proves to the store that a prober belongs to this attempt.
    std::string token;
    /// Where it listens, if that is on loopback only.
    std::string loopback;
    /// For the Round.
    std::string world_id;
};

struct Probed {
    int attempt = 0;
    int stage = 0;
    /// One per address: empty if it was reached, else why not.
    std::vector<std::string> errors;
    /// The libraries whose own pick could not reach the first node's.
    std::vector<int> stranded_libraries;
};

struct PortFreed {
    int attempt = 0;
};

struct RankFailed {
    int attempt = 0;
    int rank = 0;
    int pid = 0;
    int exit_code = 0;
    int signal = 0;
    /// Its last lines were those of a rank whose peer has vanished, or has not come.
    bool lost_peer = false;
    RankEvidence evidence;
    /// How long ago it raised the error that it has now died of.
    Duration dying_for{};
    /// Only its output says that the exception was not handled.
    bool doubtful = false;
    /// It had printed a traceback but would not end, so its exit code is the one that Python was about to give it.
    bool lingered = false;
    /// With `lost_peer`: it gave up waiting, so the peer may still be running.
    bool timed_out = false;
    /// Its backend ended it because a peer's tensor had another size, so either may be at fault.
    bool sizes_differ = false;
    /// What it was waiting in, if it died of that.
    std::optional<RankTrace> last_trace;
    /// How it failed, where its exit code does not tell, as in "called MPI_Abort with code 7".
    std::string how;
};

/// The first rank of the node to exit 0 by itself.
struct RankFinished {
    int attempt = 0;
    int rank = 0;
};

/// No process of the attempt is left on this node.
struct Ended {
    int attempt = 0;
    /// Ranks that dlaunch ended, or kept from starting.
    int stopped = 0;
    /// After a failure, in a job that can outlive a node: which of its GPUs has failed for good, and how.
    std::string gpu_fault;
};

/// What is amiss on a node whose ranks run. Sent when it changes.
struct Symptoms {
    int attempt = 0;
    /// No rank has shown life for --stall-warning, or for --hang-timeout.
    bool silent = false;
    bool hung = false;
    /// A rank whose heartbeat file is older than --hang-timeout.
    std::optional<int> stopped_beating;
    /// On the first node: a client has waited in the store for --stall-warning.
    bool store_stalled = false;
    /// On the first node: the store has had fewer clients than the job has ranks.
    bool store_unmet = false;
    /// On a silent node: a rank whose attempt to connect gets no answer, and the ADDRESS:PORT that it calls.
    std::optional<int> unanswered_rank;
    std::string unanswered_target;
    /// Some rank has collectives that can be followed, so a TraceRequest is worth sending.
    bool has_collectives = false;
    /// On a silent node: its ranks meet through MPI or a --framework, and may well have no use for the store.
    bool meets_elsewhere = false;

    bool operator==(const Symptoms&) const = default;
};

/// Asks for RankStatus of the whole job.
struct Query {
    int id = 0;
    Depth depth = Depth::states;
    /// The job's history is wanted, and not its ranks. An older release answers with the ranks.
    bool history = false;
    /// This is wanted, and no ranks. An older release drops it, so that the answer has no InterventionReply.
    std::optional<Intervention> intervention;
};

struct StopRequest {
    int signal = 0;
    /// Skip the grace period.
    bool kill = false;
    /// The scheduler sent the signal, and may be sending it to the ranks as well.
    bool from_scheduler = false;
    /// Where it arrived, which may be the launcher's host.
    std::string host;
    /// In an elastic job, only this agent is to leave.
    bool may_leave = false;
    /// It came from `dlaunchctl stop`.
    bool by_command = false;
};

/// The agent cannot go on.
struct Fault {
    Verdict verdict;
    /// The trouble is this node's own, and not the job's options, so another node may do better.
    bool of_node = false;
};

// From the daemon.

struct HeartbeatAck {
    std::int64_t sent_at = 0;
    /// As in a Round. A spare that comes late makes it so.
    bool resilient = false;
};

struct RollCall {
    std::string text;
    /// Only for a display that replaces the one before.
    bool fleeting = false;
};

struct Note {
    std::string text;
    /// Of agents that share an output, this one prints it.
    bool lead = true;
};

struct OpenStore {
    int attempt = 0;
    bool loopback_only = false;
    int world_size = 0;
};

/// In place of an address: whichever one led the agent to the daemon.
inline constexpr std::string_view address_as_given = "as-given";

struct Probe {
    int attempt = 0;
    int stage = 0;
    std::vector<std::string> addresses;
    std::uint16_t port = 0;
    std::string token;
    /// One for each Library: the first node's pick, if it is to be tried from this node's.
    std::vector<std::string> library_addresses;
};

/// Leave MASTER_PORT to the program.
struct FreePort {
    int attempt = 0;
};

/// Where one agent's ranks stand in the job. They count up from each `first_` number.
struct Placement {
    int node_rank = 0;
    int nodes = 1;
    int first_rank = 0;
    int world_size = 1;
    int first_local_rank = 0;
    int local_world_size = 1;
    int first_role_rank = 0;
    int role_world_size = 1;
};

/// Consecutive ranks that lie on consecutive nodes, the same number on each.
struct RankRun {
    int first_node = 0;
    int nodes = 1;
    int ranks_each = 1;

    bool operator==(const RankRun&) const = default;
};

struct Round {
    int attempt = 0;
    int restarts = 0;
    int max_restarts = 0;
    Placement placement;
    std::string master_address;
    std::uint16_t master_port = 0;
    bool hosted_store = true;
    /// The ranks must die when the agent's lease ends.
    bool fenced = true;
    /// The libraries that must be told to use the interface that leads to MASTER_ADDR.
    std::vector<int> stranded_libraries;
    /// In Slurm's notation, as in "8(x3),4". Empty if that would be too long.
    std::string ranks_per_node;
    /// Where MASTER_ADDR is as given: the address behind it, for nodes that got there by loopback.
    std::string master_seen_at;
    /// The job can outlive a node, and a node that was lost may join again.
    bool resilient = false;
    /// Under --store-tls: the store's token, from which each agent derives the attempt's keys.
    std::string store_token;
    /// Random, and known only to the attempt's agents and ranks. Empty where the daemon or the first agent has no
    /// fences.
    std::string world_id;
    /// Every rank's node. Empty if that would be too long.
    std::vector<RankRun> rank_runs;
};

struct Stop {
    int attempt = 0;
    int signal = 0;
    bool from_scheduler = false;
    /// The verdict so far, for an agent that loses the daemon before the final one.
    Verdict likely;
    /// A rank has failed, so another may be dying of an error of its own.
    bool after_failure = false;
};

/// The agent has no ranks until further notice, and is done with every attempt up to this one.
struct Standby {
    int attempt = 0;
    bool resilient = false;
    bool spare = false;
    /// With `spare`: it has been evicted, and only waits for the job's verdict.
    bool evicted = false;
};

/// The job goes on without this agent. Once its ranks are dead, it may join again as a newcomer.
struct Dismissed {
    std::string reason;
};

/// Asks an agent for RankStatus of its own ranks.
struct Inquire {
    int id = 0;
    Depth depth = Depth::states;
    /// Also who waits in the store, and which sockets are whose.
    bool about_store = false;
    std::optional<TraceRequest> traces;
};

/// The daemon has no record of an agent that tried to resume.
struct Forgotten {};

/// The daemon has no answer for this agent yet, for a reason that may pass. It is repeated until the answer comes.
struct Delayed {
    std::string reason;
    /// What is held back would end the agent's ranks.
    bool ends_ranks = false;
};

using JobMessage =
    std::variant<Join, Heartbeat, StoreOpened, Probed, PortFreed, RankFailed, Ended, StopRequest, Fault, HeartbeatAck,
                 RollCall, Note, OpenStore, Probe, FreePort, Round, Stop, Verdict, Forgotten, Symptoms, Inquire,
                 RankStatus, Query, Standby, Dismissed, RankFinished, Delayed, FenceEntry, FenceResult, FenceRead>;

/// About how many bytes it takes to keep this message, which can be many times its size on the wire.
[[nodiscard]] std::size_t memory_of(const JobMessage& message);

/// Whether the agent is to act on this message of the daemon's. The daemon must first have saved what led to it.
[[nodiscard]] bool is_order(const JobMessage& message);

[[nodiscard]] std::string encode_job(const JobMessage& message);
[[nodiscard]] std::optional<JobMessage> decode_job(std::string_view body);
/// Whether the body is an optional message that a later release added, which is to be skipped.
[[nodiscard]] bool is_later_job_message(std::string_view body);

}  // namespace dlaunch
