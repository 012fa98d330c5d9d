#pragma once

// What NCCL's RAS says of a job's communicators.

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// A longer report is refused. That is about 50,000 members of communicators, in JSON.
inline constexpr std::size_t largest_ras_report = 32U << 20U;

struct RasOperation {
    std::string_view nccl_name;
    /// As PyTorch's Flight Recorder has it.
    std::string_view name;
};

/// Those that RAS counts. Before 2.26 it has one count for all, which is the last here.
inline constexpr auto ras_operations = std::to_array<RasOperation>({{"Broadcast", "broadcast"},
                                                                    {"Reduce", "reduce"},
                                                                    {"AllGather", "all_gather"},
                                                                    {"ReduceScatter", "reduce_scatter"},
                                                                    {"AllReduce", "all_reduce"},
                                                                    {"collective", ""}});

/// How many of each a rank has launched, which says nothing of whether they have finished.
using RasCounts = std::array<std::int64_t, ras_operations.size()>;

struct RasProcess {
    /// Or `unnamed_processes`.
    std::string address;
    int pid = 0;

    std::strong_ordering operator<=>(const RasProcess&) const = default;
};

/// One rank of a communicator. A process with several GPUs may be several.
struct RasMember {
    RasProcess process;
    /// If not, it is stopped, dead or cut off, and nothing below is known.
    bool answered = true;
    RasCounts counts{};
    /// As ncclCommGetAsyncError would give it, in words; or empty.
    std::string error;
};

struct RasCommunicator {
    std::string hash;
    int size = 0;
    std::vector<RasMember> members;
};

/// Only the communicators that all members have set up, and that none has begun to leave.
using RasReport = std::vector<RasCommunicator>;

/// For NCCL 2.28.7 and later. Nothing if it is not such a report.
[[nodiscard]] std::optional<RasReport> parse_ras_json(std::string_view text);

/// For the answer to VERBOSE STATUS. It tells only of communicators whose members differ or do not answer, only of the
/// operations in which they differ, and names only the minority.
[[nodiscard]] std::optional<RasReport> parse_ras_text(std::string_view text);

}  // namespace dlaunch
