#pragma once

#include <array>
#include <map>
#include <string>

#include "agent/io/file_writer.hpp"
#include "agent/io/output_sink.hpp"
#include "agent/plan/spec.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// This node's log files, laid out as torchrun's: DIR/JOB_RANDOM/attempt_N/LOCAL_RANK/stdout.log.
/// Trouble with them costs a warning and never the job.
class RankLogs {
public:
    /// `relieved` runs whenever congestion may have eased.
    RankLogs(EventLoop& loop, const AgentSpec& spec, OutputSink& sink, Callback drained);

    /// Returns the attempt's folder, or nothing if there is none.
    std::string begin_attempt(int attempt, int first_local_rank, int ranks, const Environment& environment);
    /// Null if it cannot be opened.
    [[nodiscard]] FileWriter::FileRef open(int local_rank, Channel channel);
    void write(const FileWriter::FileRef& file, std::string_view bytes);
    void write_filtered(int rank, Channel channel, std::string_view lines, std::string_view prefix);

    [[nodiscard]] bool congested() const { return writer_.congested(); }
    /// Empty until there is one.
    [[nodiscard]] const std::string& job_folder() const { return job_folder_; }
    /// Calls back once everything has been written, or the disk has stopped taking any of it.
    void when_written(Callback written);

private:
    [[nodiscard]] bool make_job_folder(const Environment& environment);
    [[nodiscard]] FileWriter::FileRef open_file(const std::string& path);
    [[nodiscard]] const std::vector<std::string>& filters(Channel channel) const;
    void review();
    void warn(const std::string& path, int error);

    const AgentSpec& spec_;
    OutputSink& sink_;
    Callback drained_;
    std::string job_folder_;
    std::string attempt_folder_;
    std::map<std::string, FileWriter::FileRef> files_;
    std::map<Channel, FileWriter::FileRef> filtered_;
    bool warned_ = false;
    Callback written_;
    Timer disk_deadline_;
    FileWriter writer_;
};

}  // namespace dlaunch
