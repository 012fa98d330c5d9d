#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// A private folder in TMPDIR, for the ranks' error and heartbeat files. Copies stand for the same folder, and any
/// thread may use them. `create`, `restore` and `remove` block for as long as the disk likes.
class ScratchFolder {
public:
    /// Only chooses the name, so that a process forked before `create` can remove the folder too.
    ScratchFolder();

    [[nodiscard]] std::string name() const;

    /// Returns why it cannot be made.
    [[nodiscard]] std::optional<Verdict> create() const;
    /// Known once `create` has returned.
    [[nodiscard]] const std::filesystem::path& path() const;

    /// Makes it again if somebody has removed it, and says so by returning true. Either way it looks new afterwards to
    /// the programs that remove old files. Throws a Failure if the name cannot be had back.
    [[nodiscard]] bool restore() const;

    /// Later calls make nothing. Returns false if one that may make the folder is still under way.
    [[nodiscard]] bool retire() const;
    /// Waits for a call that is under way.
    void remove() const;

private:
    struct State;

    std::shared_ptr<State> state_;
};

}  // namespace dlaunch
