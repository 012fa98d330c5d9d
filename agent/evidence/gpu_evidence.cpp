#include "agent/evidence/gpu_evidence.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

using Kind = NodeEvidence::Kind;

constexpr std::string_view xid_mark = "NVRM: Xid (PCI:";
constexpr std::size_t most_xid_records = 1000;

/// NVML's bits. The hardware's slowdown comes last, since it is also set with the two that give its cause.
constexpr auto slowdowns = std::to_array<std::pair<unsigned, std::string_view>>({
    {0x80, "by the power supply's brake"},
    {0x40 | 0x20, "because it is too hot"},
    {0x08, "by its hardware, for heat or power"},
});

/// Memory errors that were not contained (48, 95, 140), a failed remapping (64), NVLink (74), the bus (79) and the
/// GPU's own processor (119, 120). Most others, such as 13 and 31, are a program's doing.
constexpr auto fatal_xids = std::to_array<std::string_view>({"48", "64", "74", "79", "95", "119", "120", "140"});

/// A GPU that has fallen off the bus often gives this, and not "lost".
constexpr int nvml_unknown_error = 999;

// NVML's recovery actions.
constexpr int gpu_reset = 1;
constexpr int node_reboot = 2;
constexpr int system_reboot = 7;

/// The other actions let work go on until they are taken.
bool is_unusable_until(int action) { return action == gpu_reset || action == node_reboot || action == system_reboot; }

std::string_view name_recovery(int action) {
    return action == node_reboot || action == system_reboot ? "a reboot of the node" : "a reset";
}

NodeEvidence about_gpu(const std::string& bus_id, const GpuNames& names, std::string_view phrase, Kind kind) {
    const auto name = names.find(bus_id);
    return {.text = fmt::format("GPU {} ({}) {}", name == names.end() ? "?" : name->second, bus_id, phrase),
            .kind = kind};
}

std::vector<std::string> xids_of(const std::string& bus_id, const std::vector<std::string>& records, TimePoint since) {
    const auto since_us = std::chrono::duration_cast<std::chrono::microseconds>(since.time_since_epoch()).count();
    // As in "4,812,5140900,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=...", whose third field is the time.
    const std::string start = fmt::format("{}{}): ", xid_mark, bus_id.substr(0, bus_id.rfind('.')));
    std::vector<std::string> numbers;
    for (const std::string& record : records) {
        const std::vector<std::string> head = split(record, ',');
        const std::size_t found = record.find(start);
        if (found == std::string::npos || head.size() < 3 || parse_integer(head[2]) < since_us) continue;
        const std::string number = split(record.substr(found + start.size()), ',').front();
        if (parse_integer(number) && std::ranges::count(numbers, number) == 0) numbers.push_back(number);
    }
    return numbers;
}

}  // namespace

std::vector<NodeEvidence> describe_gpu_health(const GpuInventory& checked, const GpuNames& names) {
    std::vector<NodeEvidence> evidence;
    if (!checked.trouble.empty()) evidence.push_back({.text = checked.trouble + "; try nvidia-smi there"});
    for (const Gpu& gpu : checked.gpus) {
        const GpuHealth& health = gpu.health;
        const auto add = [&](Kind kind, std::string_view phrase) {
            evidence.push_back(about_gpu(gpu.bus_id, names, phrase, kind));
        };
        if (gpu.lost) {
            add(Kind::fault, "is lost: it has fallen off the bus");
        } else if (health.unreachable != 0) {
            add(Kind::fault, fmt::format("does not answer NVML (code {})", health.unreachable));
        }
        if (health.recovery_action != 0)
            add(Kind::fault, fmt::format("needs {}", name_recovery(health.recovery_action)));
        // These three may be older than the job.
        if (health.uncorrectable_errors > 0) {
            add(Kind::hint, fmt::format("has had {} since its driver was loaded",
                                        count_of(health.uncorrectable_errors, "uncorrectable ECC error")));
        }
        if (health.remap_failed) add(Kind::hint, "has failed memory that could not be remapped");
        if (health.remap_pending) add(Kind::hint, "has failed memory that only a reset will remap");
        const auto* const slowdown = std::ranges::find_if(slowdowns, [&](const auto& each) {
            return (static_cast<unsigned>(health.clock_reasons) & each.first) != 0;
        });
        if (slowdown != slowdowns.end()) add(Kind::hint, fmt::format("is throttled {}", slowdown->second));
    }
    return evidence;
}

std::vector<std::string> read_xid_records() {
    const UniqueFd log{::open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    std::vector<std::string> records;
    std::array<char, 8192> record{};
    while (log) {
        const ssize_t got = ::read(log.get(), record.data(), record.size());
        if (got < 0 && errno == EPIPE) continue;  // The record was overwritten meanwhile.
        if (got <= 0) break;
        const std::string_view text{record.data(), static_cast<std::size_t>(got)};
        if (!contains(text, xid_mark)) continue;
        if (records.size() == most_xid_records) records.erase(records.begin());
        records.emplace_back(text);
    }
    return records;
}

std::vector<NodeEvidence> describe_xids(const std::vector<std::string>& records, const GpuNames& names,
                                        TimePoint since) {
    std::vector<NodeEvidence> evidence;
    for (const auto& [bus_id, name] : names) {
        if (const std::vector<std::string> numbers = xids_of(bus_id, records, since); !numbers.empty())
            evidence.push_back(about_gpu(bus_id, names, "has logged Xid " + list_some(numbers), Kind::fault));
    }
    return evidence;
}

std::string find_fatal_gpu_fault(const GpuInventory& checked, const std::vector<std::string>& xid_records,
                                 const GpuNames& names, TimePoint since) {
    for (const Gpu& gpu : checked.gpus) {
        if (gpu.lost || gpu.health.unreachable == nvml_unknown_error || is_unusable_until(gpu.health.recovery_action))
            return describe_gpu_health({.gpus = {gpu}}, names).front().text;
    }
    for (const auto& [bus_id, name] : names) {
        const std::vector<std::string> numbers = xids_of(bus_id, xid_records, since);
        if (const auto fatal = std::ranges::find_first_of(numbers, fatal_xids); fatal != numbers.end())
            return about_gpu(bus_id, names, "has logged Xid " + *fatal, Kind::fault).text;
    }
    return {};
}

}  // namespace dlaunch
