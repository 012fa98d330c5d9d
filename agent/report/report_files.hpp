#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "agent/io/job_console.hpp"
#include "agent/sweep/claim.hpp"
#include "common/protocol/job_messages.hpp"
#include "common/protocol/progress.hpp"

namespace dlaunch {

/// Calls for a program that runs a job for a purpose of its own, as the doctor and --detach do. They are made on the
/// loop.
struct JobObserver {
    /// Gets each lasting line that says which nodes the job is waiting for.
    std::function<void(const std::string&)> waiting;
    /// Under --detach: the ranks of an attempt all run, or this peer has become a spare.
    Callback running;
    std::function<void(const Verdict&, const Progress&, const JobHistory&)> ended;
    /// Never empty.
    ConsoleOpener open_console = open_standard_console;
    /// An agent has taken its GPUs.
    std::function<void(const GpuUse&)> gpus_taken;
};

/// The files in which dlaunch leaves a job's outcome. Any name may be empty.
struct ReportFiles {
    /// --report.
    std::filesystem::path report;
    /// dlaunch's own TORCHELASTIC_ERROR_FILE.
    std::filesystem::path error_file;
    TimePoint started = Clock::now();
    /// Who else is told. Most of its functions may be empty.
    JobObserver observer;
    /// Under --requeue: one more copy of the report, for the job's next run; and the history of those before this one.
    std::filesystem::path for_next_run;
    JobHistory earlier_runs;
    /// Optional. Adds fields to the report's JSON, on the thread that writes it.
    std::function<std::string(const std::string&)> extend_report;

    /// The first that has a name, if any.
    [[nodiscard]] const std::filesystem::path& first() const;

    /// Throws a Failure if the report could not be written, so that nobody finds out after the job.
    void check() const;
    /// Keeps the files where they are if this process moves to another directory.
    void make_absolute();
    /// Blocks. Returns a line for each that failed.
    [[nodiscard]] std::vector<std::string> write(const std::string& job_id, const Verdict& verdict,
                                                 const Progress& progress, const JobHistory& history) const;
};

/// Blocks. A reader sees the whole of the old file or of the new. Returns 0 or an errno.
[[nodiscard]] int write_whole(const std::filesystem::path& path, std::string_view text);

}  // namespace dlaunch
