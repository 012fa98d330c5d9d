#pragma once

// The file in which a detached job keeps its output and its outcome, as docs/protocol.md states it. Later releases
// read these files, so field order is a stored format.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "agent/launch_messages.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

struct LogHeader {
    std::string job_id;
    std::string program;
    /// Of the dlaunch that writes the log.
    std::string host;
    int pid = 0;
    std::int64_t started_ms = 0;
    /// It stands on both sides of each record, so that a reader finds its way past one that a full disk has cut.
    std::string separator;
};

struct JobOutcome {
    int exit_code = 0;
    std::string reason;
    std::int64_t ended_ms = 0;
    Progress progress;
};

/// Some records could not be written.
struct OutputLoss {
    std::string cause;
};

/// One of dlaunch's own messages.
struct OwnLines {
    std::string text;
    bool loud = false;
};

/// The same messages go to the dlaunch in the foreground, which alone gets RollCall and RanksRun.
using LogEntry = std::variant<LogHeader, JobOutcome, OutputLoss, OwnLines, Output, RollCall, RanksRun, JobHistory>;

[[nodiscard]] std::string encode_log_entry(const LogEntry& entry);
[[nodiscard]] std::optional<LogEntry> decode_log_entry(std::string_view body);

/// A log that this process writes. The file is locked while this object lives, which tells readers that the job does.
class JobLogWriter {
public:
    /// Blocks. The file must be new. Throws a Failure.
    JobLogWriter(const std::filesystem::path& path, LogHeader header);

    /// Records are to be written here, in order.
    [[nodiscard]] int fd() const { return file_.get(); }
    [[nodiscard]] std::string as_record(const LogEntry& entry) const;

    // Each gives a call that can block. It fills room that the file has had from the start, so it works on a full disk.
    [[nodiscard]] std::function<void()> storing(JobOutcome outcome) const;
    [[nodiscard]] std::function<void()> storing(const OutputLoss& loss) const;
    /// Gives a call that can block, and writes the last record. A full disk loses it.
    [[nodiscard]] std::function<void()> appending(const JobHistory& history) const;

private:
    UniqueFd file_;
    std::string separator_;
};

/// Reads a log, which may still be growing. Every call blocks.
class JobLogReader {
public:
    /// Nothing if the file cannot be opened, or has no header yet.
    [[nodiscard]] static std::optional<JobLogReader> open(const std::filesystem::path& path);

    [[nodiscard]] const LogHeader& header() const { return header_; }
    /// Once this is false, the file is complete.
    [[nodiscard]] bool is_being_written() const;
    /// Nothing while the job runs, or if its dlaunch was killed.
    [[nodiscard]] std::optional<JobOutcome> outcome() const;
    [[nodiscard]] std::optional<OutputLoss> loss() const;

    /// The next whole record, if there is one by now. Throws a Failure.
    [[nodiscard]] std::optional<LogEntry> next();
    /// The history at the end of a complete log, if it has one. This skips all records. Throws a Failure.
    [[nodiscard]] std::optional<JobHistory> read_history();

private:
    JobLogReader(UniqueFd file, LogHeader header) : file_{std::move(file)}, header_{std::move(header)} {}

    UniqueFd file_;
    LogHeader header_;
    std::string buffer_;
    /// Where the next record begins in the buffer.
    std::size_t used_ = 0;
};

}  // namespace dlaunch
