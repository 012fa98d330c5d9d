#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "agent/ssh/session_messages.hpp"

namespace dlaunch {

/// The stamp of a regular file or a symbolic link. Anything else has none.
[[nodiscard]] inline std::optional<FileStamp> stamp_of(const std::string& path, int relative_to = AT_FDCWD) {
    struct stat status{};
    if (::fstatat(relative_to, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) return std::nullopt;
    // Unsigned, so that a date past 2262 wraps around.
    const auto nanoseconds = [](const timespec& time) {
        return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000U +
                                         static_cast<std::uint64_t>(time.tv_nsec));
    };
    return FileStamp{status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim),
                     static_cast<std::int64_t>(status.st_ino)};
}

}  // namespace dlaunch
