#pragma once

#include <optional>

#include "agent/io/job_console.hpp"
#include "agent/report/report_files.hpp"
#include "common/os/blocking_call.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The end of a process that has a console: it prints the verdict, and stops the loop once all is written.
class ExitSequence {
public:
    /// A job that was told to stop waits only `reader_timeout` for a reader that has stalled.
    ExitSequence(EventLoop& loop, JobConsole& console, Duration reader_timeout, ReportFiles files)
        : loop_{loop},
          console_{console},
          reader_timeout_{reader_timeout},
          files_{std::move(files)},
          writing_{loop},
          deadline_{loop} {
        console_.copy_counts_to(files_.observer.waiting);
    }

    /// Keeps the daemon's history for the report. A launcher hears several, and keeps the latest and fullest.
    void keep_history(std::optional<JobHistory> history);

    /// For dlaunchctl: the daemon of a requeued job knows only this run.
    [[nodiscard]] RankStatus with_earlier_runs(RankStatus status) const;

    /// Of the agents that share an output, one gives the whole report and writes the files.
    enum class Verbosity { silent, one_line, whole };
    void announce(const std::string& job_id, const Verdict& verdict, const Progress& progress, Verbosity verbosity);
    /// Stops the loop, once the files and the output are written.
    void leave();

    void told_to_stop(const StopRequest& request);

    [[nodiscard]] int exit_code() const { return exit_code_.value_or(0); }

private:
    /// Prints the report without the files, if they take longer than this.
    void give_files(Duration timeout);
    /// `complaints` are about the files.
    void print(const std::vector<std::string>& complaints);

    EventLoop& loop_;
    JobConsole& console_;
    Duration reader_timeout_;
    ReportFiles files_;
    bool told_to_stop_ = false;
    std::optional<int> exit_code_;
    std::optional<JobHistory> history_;
    std::string report_;
    bool leaving_ = false;
    BlockingCall writing_;
    Timer deadline_;
};

}  // namespace dlaunch
