#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/environment.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// What the shell that runs --setup has reported and printed so far. agent/process/setup_script.sh is the other end.
class SetupTranscript {
public:
    /// The name under which the shell runs, and with which it begins its own complaints.
    static constexpr std::string_view shell_name = "--setup";

    /// Reads whole records, and returns how many bytes they had.
    std::size_t read_records(std::string_view bytes);
    void add_output(std::string_view bytes);

    [[nodiscard]] bool has_ended() const { return exit_code_.has_value(); }
    /// Once the shell has ended or is gone: why the text has not run to its end, if it has not.
    [[nodiscard]] std::optional<Verdict> failure() const;

    /// "--setup", with the command that it is at.
    [[nodiscard]] std::string describe_progress() const;
    /// The end of the output, as lines to put after a message. Empty if there is none.
    [[nodiscard]] std::string quoted_output() const;

    // What the text has left.
    [[nodiscard]] Environment variables() const { return from_assignments(assignments_); }
    [[nodiscard]] const std::string& directory() const { return directory_; }
    /// A ulimit, or the umask.
    [[nodiscard]] bool changed_limits() const { return changed_limits_; }

private:
    enum class Variables { not_yet, coming, whole };

    void read_record(std::string_view record);

    std::string command_;
    std::string output_;
    std::string directory_;
    bool changed_limits_ = false;
    Variables variables_ = Variables::not_yet;
    std::vector<std::string> assignments_;
    std::optional<int> exit_code_;
};

}  // namespace dlaunch
