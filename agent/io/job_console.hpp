#pragma once

#include <functional>
#include <memory>

#include "agent/io/output_sink.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// Where a launcher or a peer puts the job's output in the end: its standard streams, or under --detach the job's log.
class JobConsole : public OutputSink {
public:
    /// Called once if the job is to stop because nobody is left to read.
    using ReaderGone = std::function<void(const StopRequest&)>;

    /// As `say`, with the first line in colour where that is welcome.
    virtual void say_loudly(const std::string& text) = 0;
    /// Calls back once everything has been written.
    virtual void when_flushed(Callback flushed) = 0;

    /// From now on `observer` too gets each count that is not fleeting.
    void copy_counts_to(std::function<void(const std::string&)> observer) { count_observer_ = std::move(observer); }

protected:
    void copy_count(const std::string& text) const {
        if (count_observer_) count_observer_(text);
    }

private:
    std::function<void(const std::string&)> count_observer_;
};

using ConsoleOpener = std::function<std::unique_ptr<JobConsole>(EventLoop&, JobConsole::ReaderGone)>;

/// Opens this process's standard output and error.
[[nodiscard]] std::unique_ptr<JobConsole> open_standard_console(EventLoop& loop, JobConsole::ReaderGone reader_gone);

}  // namespace dlaunch
