#include "agent/evidence/file_wait.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <vector>

#include "agent/evidence/process_status.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_paths_named = 2;

struct ServedFileSystem {
    std::string_view name;
    /// How its type begins in /proc/PID/mounts.
    std::string_view type;
    /// How the kernel's functions begin in which its clients wait.
    std::string_view channels;
};

constexpr auto served_file_systems = std::to_array<ServedFileSystem>({
    {"FUSE", "fuse", "request_wait_answer fuse_ __fuse_"},
    {"NFS", "nfs", "nfs rpc_wait"},
    {"Lustre", "lustre", "ptlrpc_ cl_sync_io osc_ ldlm_"},
    {"Ceph", "ceph", "ceph_"},
    {"SMB", "cifs", "cifs_ wait_for_response"},
    {"GPFS", "gpfs", "cxiWait"},
});

/// Parts of the names of functions that wait for a page or a block, whatever the file system.
constexpr auto disk_channels =
    std::to_array<std::string_view>({"folio_", "_page", "io_schedule", "blk_", "bio_wait", "rq_qos", "jbd2", "ext4",
                                     "xfs", "btrfs", "d_alloc_parallel"});

/// The calls whose first argument is the descriptor of a file.
constexpr auto descriptor_calls = std::to_array<std::int64_t>(
    {SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_fsync,
     SYS_fdatasync, SYS_fstat, SYS_getdents64, SYS_ftruncate, SYS_fallocate, SYS_flock, SYS_lseek});

const ServedFileSystem* file_system_of(std::string_view channel) {
    // That is where a FUSE server waits for work, as Apptainer's do among a rank's processes.
    if (channel.starts_with("fuse_dev_")) return nullptr;
    const auto* const found = std::ranges::find_if(served_file_systems, [&](const ServedFileSystem& system) {
        return std::ranges::any_of(words(system.channels),
                                   [&](const std::string& start) { return channel.starts_with(start); });
    });
    return found == served_file_systems.end() ? nullptr : &*found;
}

struct SystemCall {
    /// It is in a page fault, or only a process with the right to trace it may know.
    bool is_unknown = true;
    /// Empty for a call by name, such as open: that name is in the process's memory.
    std::string file;
};

SystemCall read_system_call(pid_t pid, pid_t thread) {
    const std::vector<std::string> call =
        words(read_file(fmt::format("/proc/{}/task/{}/syscall", pid, thread)).value_or(""));
    const std::int64_t number = call.size() < 2 ? -1 : parse_integer(call[0]).value_or(-1);
    if (std::ranges::count(descriptor_calls, number) == 0 || !call[1].starts_with("0x")) return {number < 0};
    unsigned descriptor = 0;
    std::from_chars(call[1].data() + 2, call[1].data() + call[1].size(), descriptor, 16);
    const std::string file = read_link(fmt::format("/proc/{}/fd/{}", pid, descriptor));
    return {false, file.starts_with('/') ? file : ""};
}

/// Where the process has that file system mounted; or any that has a server, for null.
std::set<std::string> list_served_mounts(pid_t pid, const ServedFileSystem* wanted) {
    std::set<std::string> folders;
    for (const std::string& line : split(read_file(fmt::format("/proc/{}/mounts", pid)).value_or(""), '\n')) {
        const std::vector<std::string> row = words(line);
        // Those in /proc and /sys, such as nfsd's and fusectl, hold no data.
        if (row.size() < 3 || row[1].starts_with("/proc/") || row[1].starts_with("/sys/")) continue;
        const auto* const system = std::ranges::find_if(
            served_file_systems, [&](const ServedFileSystem& each) { return row[2].starts_with(each.type); });
        if (system == served_file_systems.end() || (wanted != nullptr && wanted != &*system)) continue;
        std::string folder = row[1];
        for (std::size_t at = 0; (at = folder.find("\\040", at)) != std::string::npos;) folder.replace(at, 4, " ");
        folders.insert(std::move(folder));
    }
    return folders;
}

std::set<std::string> list_open_files(pid_t pid, const std::set<std::string>& folders) {
    std::set<std::string> files;
    for (const std::string& file : list_descriptors(pid)) {
        if (std::ranges::any_of(folders, [&](const std::string& folder) { return file.starts_with(folder + '/'); }))
            files.insert(file);
    }
    return files;
}

std::string name_paths(const std::set<std::string>& paths) {
    return list_some({paths.begin(), paths.end()}, most_paths_named, " or ");
}

}  // namespace

bool waits_for_file_server(std::string_view channel) { return file_system_of(channel) != nullptr; }

std::string describe_file_wait(pid_t pid, pid_t thread, std::string_view channel) {
    const ServedFileSystem* system = file_system_of(channel);
    const std::string start = system == nullptr ? "waits for the disk" : fmt::format("waits for {}", system->name);
    const SystemCall call = read_system_call(pid, thread);
    if (!call.file.empty()) return fmt::format("{}, on {}", start, call.file);
    if (system == nullptr &&
        std::ranges::none_of(disk_channels, [&](std::string_view part) { return contains(channel, part); }))
        return {};

    const std::set<std::string> mounts = list_served_mounts(pid, system);
    if (const std::set<std::string> files = call.is_unknown ? list_open_files(pid, mounts) : std::set<std::string>{};
        !files.empty())
        return fmt::format("{}, perhaps on {}", start, name_paths(files));
    return system == nullptr || mounts.empty() ? start : fmt::format("{}, under {}", start, name_paths(mounts));
}

}  // namespace dlaunch
