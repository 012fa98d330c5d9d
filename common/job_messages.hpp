#pragma once

// What an agent and the daemon say to each other. Field order is wire format: add at the end only.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/node_report.hpp"
#include "common/time.hpp"

namespace dlaunch {

inline constexpr std::size_t job_frame_limit = 64U << 10U;
inline constexpr int most_members = 1 << 17;
inline constexpr int most_ranks_per_member = 4096;

/// How a job ended: the same on every node that hears it.
struct Verdict {
    int exit_code = 0;
    std::string reason;
};

/// An agent that srun or mpirun started as one of several on its node. It runs one rank, and keeps its numbers.
struct Task {
    int rank = 0;
    std::optional<int> local_rank;
};

/// The libraries that pick a network interface by themselves, as positions in the lists below.
enum Library : std::size_t { nccl, gloo, library_count };

// From an agent.

struct Join {
    /// Random, so that an agent can be told from its twin and recognised after a lost connection.
    std::string agent;
    std::string host;
    int pid = 0;
    /// How many agents the job has.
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
};

struct Heartbeat {
    /// The agent's own clock. The daemon only echoes it.
    std::int64_t sent_at = 0;
};

struct StoreOpened {
    int attempt = 0;
    std::uint16_t port = 0;
    /// Proves to the store that a prober belongs to this attempt.
    std::string token;
    /// Where it listens, if that is on loopback only.
    std::string loopback;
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
    /// Its last words were those of a rank whose peer has vanished.
    bool lost_peer = false;
};

/// No process of the attempt is left on this node.
struct Ended {
    int attempt = 0;
};

struct StopRequest {
    int signal = 0;
    /// Skip the grace period.
    bool kill = false;
    /// The scheduler sent the signal, and may be sending it to the ranks as well.
    bool from_scheduler = false;
    /// Where it arrived, which may be the launcher's host.
    std::string host;
};

/// The agent cannot go on, and so neither can the job.
struct Fault {
    Verdict verdict;
};

// From the daemon.

struct HeartbeatAck {
    std::int64_t sent_at = 0;
};

struct RollCall {
    std::string text;
};

struct Note {
    std::string text;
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
};

struct Stop {
    int attempt = 0;
    int signal = 0;
    bool from_scheduler = false;
    /// The verdict so far, for an agent that loses the daemon before the final one.
    Verdict likely;
};

/// The daemon has no record of an agent that tried to resume.
struct Forgotten {};

using JobMessage =
    std::variant<Join, Heartbeat, StoreOpened, Probed, PortFreed, RankFailed, Ended, StopRequest, Fault, HeartbeatAck,
                 RollCall, Note, OpenStore, Probe, FreePort, Round, Stop, Verdict, Forgotten>;

[[nodiscard]] std::string encode_job(const JobMessage& message);
[[nodiscard]] std::optional<JobMessage> decode_job(std::string_view body);

}  // namespace dlaunch
