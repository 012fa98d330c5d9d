#pragma once

// What an agent tells the daemon about its node, for the checks before launch. Field order is wire format.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dlaunch {

enum class Severity : int {
    warning = 0,
    error = 1,
    /// An error in a job with GPUs, and a warning in any other.
    error_for_nccl = 2,
};

/// Something wrong with one node. The text does not name the node, so that equal findings can be grouped.
struct Finding {
    Severity severity = Severity::warning;
    std::string text;
    std::string fix;
    /// It does no harm in a job on one host.
    bool only_across_hosts = false;
};

/// Something that should be the same on every node that has it.
struct Fact {
    std::string name;
    std::string value;
    /// What to do if it is not.
    std::string fix;
};

inline constexpr std::string_view too_few_gpus_fix =
    "ask for more GPUs or fewer ranks, share them with --oversubscribe, or use --gpu-bind none for a CPU job";

struct NodeReport {
    std::string version;
    /// The node's wall clock when it sent this. The daemon turns it into the distance from its own.
    std::int64_t clock_ms = 0;
    /// Empty under --gpu-bind none.
    std::optional<int> gpus;
    /// One for each GPU of each rank, equal only for the same GPU of one host. None where sharing is allowed.
    std::vector<std::string> gpu_claims;
    std::vector<Fact> facts;
    std::vector<Finding> findings;
    /// False under --no-checks.
    bool errors_are_fatal = true;
};

}  // namespace dlaunch
