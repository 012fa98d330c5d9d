#pragma once

#include <optional>

#include "agent/io/file_writer.hpp"
#include "agent/io/job_console.hpp"
#include "common/net/link.hpp"
#include "common/os/blocking_call.hpp"
#include "launcher/detach/job_log.hpp"

namespace dlaunch {

/// The console of a detached job. All goes to the job's log, and also to the dlaunch in the foreground for as long as
/// that is there.
class DetachedConsole final : public JobConsole {
public:
    /// `reader_gone` is called if the dlaunch in the foreground is killed before the ranks run.
    DetachedConsole(EventLoop& loop, const JobLogWriter& log, UniqueFd foreground, ReaderGone reader_gone);

    void write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) override;
    void say(const std::string& text) override { tell({text}); }
    void say_loudly(const std::string& text) override { tell({text, true}); }
    void show_count(const std::string& text, bool fleeting) override;
    [[nodiscard]] bool congested(Channel /*channel*/) const override { return writer_.congested(); }
    void when_flushed(Callback flushed) override;

    /// Lets the dlaunch in the foreground go.
    void ranks_run();

private:
    void tell(const OwnLines& lines);
    void record(const LogEntry& entry);
    void send(const LogEntry& entry);
    void review();

    const JobLogWriter& log_;
    ReaderGone reader_gone_;
    Callback flushed_;
    std::optional<Link> foreground_;
    FileWriter::FileRef file_;
    FileWriter writer_;
    /// The errno of the latest write to the log, as last seen.
    int error_ = 0;
    bool loss_stored_ = false;
    BlockingCall storing_loss_;
    Timer review_;
};

}  // namespace dlaunch
