#pragma once

// For which file a thread waits. It is told from names in /proc alone, so a mount that hangs is never touched.

#include <sys/types.h>

#include <string>
#include <string_view>

namespace dlaunch {

/// Whether a thread that sleeps in this function of the kernel waits for the server of a FUSE or network file system.
/// Such a wait often shows as an ordinary sleep.
[[nodiscard]] bool waits_for_file_server(std::string_view channel);

/// A phrase such as "waits for the disk, on /data/x". Empty if nothing says that the thread waits for a file.
[[nodiscard]] std::string describe_file_wait(pid_t pid, pid_t thread, std::string_view channel);

}  // namespace dlaunch
