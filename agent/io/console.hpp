#pragma once

#include <optional>

#include "agent/io/file_writer.hpp"
#include "agent/io/job_console.hpp"
#include "common/log.hpp"

namespace dlaunch {

/// Whether standard output and error lead to the same file, whose lines must then be kept apart by one LineMerger.
[[nodiscard]] bool errors_share_output();

/// This process's standard output and error.
class Console final : public JobConsole {
public:
    /// `reader_gone` is called once if the other end of a pipe is closed, as by `head`.
    Console(EventLoop& loop, ReaderGone reader_gone);

    void write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) override;
    void show_count(const std::string& text, bool fleeting) override;
    void say_loudly(const std::string& text) override;
    void say(const std::string& text) override;
    [[nodiscard]] bool congested(Channel channel) const override;
    void when_flushed(Callback flushed) override;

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

    ReaderGone reader_gone_;
    Callback flushed_;
    Stream output_;
    /// Absent when both streams are one file.
    std::optional<Stream> errors_;
    bool count_shown_ = false;
    bool warned_ = false;
    UniqueFd pipe_events_;
    std::optional<Watch> pipe_watch_;
    Timer review_;
    Log log_;
};

}  // namespace dlaunch
