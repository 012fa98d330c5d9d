#pragma once

#include <string>

#include "agent/io/log_folder.hpp"
#include "agent/io/output_sink.hpp"
#include "agent/plan/spec.hpp"
#include "common/os/blocking_call.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// This node's log files. Trouble with them costs a warning and never the job.
class RankLogs {
public:
    /// `drained` runs whenever congestion may have eased.
    RankLogs(EventLoop& loop, const AgentSpec& spec, OutputSink& sink, Callback drained);

    /// Makes the attempt's folder and opens its files, if any are wanted. `ready` runs then, which may be at once.
    void begin_attempt(int attempt, int first_local_rank, int ranks, const Environment& environment, Callback ready);
    /// For an attempt that is stopped before its logs are ready.
    void cancel_attempt();
    /// Null if it could not be opened.
    [[nodiscard]] FileWriter::FileRef file(int local_rank, Channel channel) const;
    void write(const FileWriter::FileRef& file, std::string_view bytes);
    void write_filtered(int rank, Channel channel, std::string_view lines, std::string_view prefix);

    [[nodiscard]] bool congested() const { return writer_ && writer_->congested(); }
    // Each is empty while there is none.
    [[nodiscard]] const std::filesystem::path& job_folder() const { return folder_.job_folder; }
    [[nodiscard]] const std::filesystem::path& attempt_folder() const { return folder_.attempt_folder; }
    /// Calls back once everything has been written, or the disk has stopped taking any of it.
    void when_written(Callback written);

private:
    [[nodiscard]] LogFolderRequest request_for(int attempt, int first_local_rank, int ranks,
                                               const Environment& environment) const;
    void make_folder();
    void adopt(LogFolder made);
    [[nodiscard]] FileWriter::FileRef file_named(const std::filesystem::path& name) const;
    [[nodiscard]] const std::vector<std::string>& filters(Channel channel) const;
    void review();
    void warn(const std::filesystem::path& path, const std::string& why);

    const AgentSpec& spec_;
    OutputSink& sink_;
    Callback drained_;
    LogFolder folder_;
    /// Set while an attempt waits for its turn at the disk.
    std::optional<LogFolderRequest> request_;
    /// Set while an attempt waits for its folder.
    Callback ready_;
    BlockingCall making_folder_;
    bool warned_ = false;
    Callback written_;
    Timer disk_deadline_;
    /// Absent if no logs are wanted.
    std::optional<FileWriter> writer_;
};

}  // namespace dlaunch
