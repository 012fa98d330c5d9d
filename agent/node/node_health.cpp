#include "agent/node/node_health.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "agent/node/library_network.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::uint64_t gibibyte = 1U << 30U;

/// Of the size and both ends: a large executable must not slow the start.
std::optional<std::uint32_t> hash_of_file(const std::filesystem::path& path) {
    constexpr off_t end_bytes = 256 << 10;
    const UniqueFd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file) return std::nullopt;
    const auto head = read_all(file.get(), end_bytes);
    const off_t size = ::lseek(file.get(), 0, SEEK_END);
    if (!head || ::lseek(file.get(), std::max(end_bytes, size - end_bytes), SEEK_SET) < 0) return std::nullopt;
    return stable_hash(fmt::format("{}{}{}", size, *head, read_all(file.get(), end_bytes).value_or("")));
}

}  // namespace

void check_interface_choices(const Environment& environment, NodeReport& report) {
    const auto for_nccl = nccl_setting("NCCL_SOCKET_IFNAME", environment);
    const auto for_gloo = lookup(environment, "GLOO_SOCKET_IFNAME");
    if (!for_nccl && !for_gloo) return;

    const std::vector<Interface> interfaces = list_interfaces();
    std::vector<std::string> names;
    for (const Interface& interface : interfaces) {
        if (std::ranges::count(names, interface.name) == 0) names.push_back(interface.name);
    }
    const auto complain = [&](Severity severity, std::string_view variable, const std::string& value) {
        report.findings.push_back(
            {severity,
             fmt::format("{}={} does not match the interfaces there: {}", variable, value, list_some(names, 16)),
             "unset it and let dlaunch choose, or use --network"});
    };
    const auto complain_of_loopback = [&](Severity severity, std::string_view variable, const std::string& value) {
        report.findings.push_back(
            {severity, fmt::format("{}={} selects loopback, which other nodes cannot reach", variable, value),
             "unset it and let dlaunch choose", true});
    };
    if (for_nccl) {
        const auto chosen = predict_nccl_interface(interfaces, environment);
        if (!chosen) complain(Severity::error_for_nccl, "NCCL_SOCKET_IFNAME", *for_nccl);
        // As "^docker" does: NCCL takes the first match, and loopback comes first. With NCCL_COMM_ID, it
        // bootstraps on that address's subnet instead, and only its transports go by the name.
        if (chosen && chosen->address.is_loopback() && !lookup(environment, "NCCL_COMM_ID"))
            complain_of_loopback(Severity::error_for_nccl, "NCCL_SOCKET_IFNAME", *for_nccl);
    }
    if (for_gloo == "lo") complain_of_loopback(Severity::warning, "GLOO_SOCKET_IFNAME", "lo");
    // Gloo takes whole names, and needs every one.
    if (for_gloo && !std::ranges::all_of(split(*for_gloo, ','), [&](const std::string& name) {
            return name.empty() || std::ranges::count(names, name) > 0;
        })) {
        complain(Severity::error, "GLOO_SOCKET_IFNAME", *for_gloo);
    }
}

bool has_infiniband(const std::filesystem::path& root) { return !list_folder(root / "sys/class/infiniband").empty(); }

void check_limits(const std::filesystem::path& root, NodeReport& report) {
    rlimit locked{};
    if (has_infiniband(root) && ::getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur < gibibyte) {
        report.findings.push_back(
            {Severity::warning,
             fmt::format("InfiniBand needs locked memory, and the limit is {} KiB", locked.rlim_cur >> 10U),
             "set `ulimit -l unlimited`, or ask an administrator to"});
    }
    struct statvfs shared{};
    if (::statvfs((root / "dev/shm").c_str(), &shared) != 0 || shared.f_blocks == 0) return;
    // Half of what NCCL suggests, so that a container that was given just that passes.
    if (const std::uint64_t free_bytes = shared.f_bavail * shared.f_frsize; free_bytes < gibibyte / 2) {
        report.findings.push_back({Severity::warning, fmt::format("/dev/shm has only {} MiB free", free_bytes >> 20U),
                                   "NCCL and data loaders need more; give a container --shm-size=1g or more"});
    }
}

void report_mtu(const std::vector<Interface>& interfaces, const Environment& environment, NodeReport& report) {
    if (const auto interface = predict_nccl_interface(interfaces, environment);
        interface && !interface->address.is_loopback()) {
        if (const auto mtu = mtu_of(interface->name))
            report.facts.push_back(
                {"MTU", std::to_string(*mtu), "large packets may be dropped; ask an administrator to make them equal"});
    }
}

void report_program_hash(const std::string& name, const std::filesystem::path& file, NodeReport& report) {
    if (const auto hash = hash_of_file(file)) {
        report.facts.push_back({fmt::format("the hash of {}", printable(name)), std::to_string(*hash),
                                "copy the same file to every node"});
    }
}

}  // namespace dlaunch
