#pragma once

#include <optional>

#include "agent/io/file_writer.hpp"
#include "agent/io/output_sink.hpp"
#include "common/log.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// This process's standard output and error.
class Console final : public OutputSink {
public:
    /// `reader_gone` is called once if the other end of a pipe is closed, as by `head`.
    Console(EventLoop& loop, std::function<void(const StopRequest&)> reader_gone);

    void write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) override;
    void show_count(const std::string& text, bool fleeting) override;
    /// From now on `observer` too gets each count that is not fleeting.
    void copy_counts_to(std::function<void(const std::string&)> observer) { count_observer_ = std::move(observer); }
    /// As `say`, with the first line in colour where that is welcome.
    void say_loudly(const std::string& text);
    void say(const std::string& text) override;
    [[nodiscard]] bool congested(Channel channel) const override;

    /// Calls back once everything has been written.
    void when_flushed(Callback flushed);

private:
    struct Stream {
        Stream(EventLoop& loop, int fd, Callback progressed)
            : writer{loop, std::move(progressed)}, file{std::make_shared<FileWriter::File>(fd)} {}
        FileWriter writer;
        FileWriter::FileRef file;
    };

    [[nodiscard]] Stream& stream(Channel channel) { return channel == Channel::errors && errors_ ? *errors_ : output_; }
    void put(Channel channel, int source, std::string_view bytes, std::string_view prefix = {});
    void erase_count();
    void watch_for_closed_pipe(EventLoop& loop);
    void review();
    void lose_reader();

    std::function<void(const StopRequest&)> reader_gone_;
    std::function<void(const std::string&)> count_observer_;
    Callback flushed_;
    Stream output_;
    /// Absent when both streams are one file, whose lines must then be kept apart by one writer.
    std::optional<Stream> errors_;
    bool count_shown_ = false;
    bool warned_ = false;
    UniqueFd pipe_events_;
    std::optional<Watch> pipe_watch_;
    Timer review_;
    Log log_;
};

}  // namespace dlaunch
