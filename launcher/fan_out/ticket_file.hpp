#pragma once

#include <string>

#include "common/os/environment.hpp"

namespace dlaunch {

/// A private file in a folder that the nodes share, for starters that pass no standard input. Gone with this object.
class TicketFile {
public:
    /// Throws a Failure.
    TicketFile(std::string_view content, const Environment& environment, const std::string& working_directory);
    ~TicketFile();
    TicketFile(const TicketFile&) = delete;
    TicketFile& operator=(const TicketFile&) = delete;

    [[nodiscard]] const std::string& path() const { return path_; }

private:
    std::string path_;
};

}  // namespace dlaunch
