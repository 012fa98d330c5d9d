#pragma once

#include <filesystem>

#include "common/os/blocking_call.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// A private file in a folder that the nodes share, for starters that pass no standard input. Gone with this object.
///
/// That folder is on a network disk, so make and destroy the object while the loop does not run.
class TicketFile {
public:
    /// Throws a Failure.
    TicketFile(EventLoop& loop, std::string_view content, const Environment& environment,
               const std::filesystem::path& working_directory);
    ~TicketFile();
    TicketFile(const TicketFile&) = delete;
    TicketFile& operator=(const TicketFile&) = delete;

    /// Removes the file early, off the loop.
    void remove();

    /// Empty once the file is removed.
    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

private:
    std::filesystem::path path_;
    BlockingCall removal_;
};

}  // namespace dlaunch
