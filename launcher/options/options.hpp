#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "agent/plan/spec.hpp"
#include "agent/time_limit/time_limit.hpp"
#include "common/net/address.hpp"
#include "launcher/options/command_line.hpp"

namespace dlaunch {

/// What the user asked for, checked one option at a time. How the options combine is the planner's concern.
struct Options {
    /// The options that reach every agent unchanged.
    AgentSpec spec;

    /// The number of nodes. For an elastic job it is the largest.
    std::optional<int> nnodes;
    /// From -n: the ranks of the whole job.
    std::optional<int> total_ranks;
    bool nproc_given = false;
    bool per_node = false;
    bool standalone = false;
    std::filesystem::path hostfile;
    std::string hosts;
    std::string include;
    std::string exclude;
    /// The name of the starter that --launcher asks for, unless that is "auto".
    std::optional<std::string> launcher;
    std::vector<std::string> launcher_arguments;
    /// The absolute names of the folder of --sync: as the user knows it and, if that differs, without its links.
    std::vector<std::string> sync;
    /// The dlaunch that a fan-out starts on each node. Empty for this program.
    std::filesystem::path agent_program;

    std::optional<int> node_rank;
    std::string master_addr;
    std::optional<Endpoint> rdzv_endpoint;
    /// With a back end of etcd, `rdzv_endpoint` is a member of etcd, and none of the job's nodes.
    std::optional<EtcdPlace> etcd;
    /// Any back end but `static`.
    bool c10d = false;
    /// Whether this peer holds the endpoint, if --rdzv-conf says.
    std::optional<bool> is_host;
    /// One standing daemon, or several that take over from each other. Each has its port.
    std::optional<std::vector<Endpoint>> daemon;
    std::filesystem::path secret_file;

    TimeLimitPolicy time_limit;

    std::filesystem::path report;
    bool detach = false;
    bool stdin_rank_given = false;
    /// The process whose end stops the job.
    std::optional<int> parent;
    /// Warnings about options that were accepted and have no effect.
    std::vector<std::string> warnings;

    enum class DryRun { no, text, json } dry_run = DryRun::no;

    /// The nodes that -n and --nproc-per-node need together. Empty unless both are given.
    [[nodiscard]] std::optional<int> nodes_for_total() const;
};

/// Checks each setting and gives it its type. `starters` are the names that --launcher may have.
/// Throws a Failure that names the flag or the variable at fault.
[[nodiscard]] Options interpret(const CommandLine& line, const Environment& environment,
                                const std::vector<std::string>& starters);

/// Only the options that say which nodes a job gets, how they meet and what network they use. All that is about
/// the program, its ranks and its output has its default.
[[nodiscard]] Options placement_only(const Options& options);

/// The key from --secret-file, or the user's key for --daemon. Empty if there is none. Throws a Failure.
[[nodiscard]] std::string find_job_secret(const Options& options, const Environment& environment);

}  // namespace dlaunch
