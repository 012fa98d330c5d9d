#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "agent/io/line_buffer.hpp"
#include "agent/io/output_route.hpp"
#include "agent/io/output_sink.hpp"
#include "agent/io/rank_logs.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// Reads the ranks' pipes and passes their lines to a sink and to the logs. A slow reader or disk slows the
/// ranks; nothing is dropped.
class RankOutput {
public:
    struct Stream {
        int rank = 0;
        int local_rank = 0;
        Channel channel = Channel::output;
        OutputRoute route;
        /// The rank's standard error goes into it.
        bool has_errors = false;
        bool is_terminal = false;
    };

    /// The end of what a rank wrote to standard error.
    struct Tail {
        std::string text;
        /// When the latest Python traceback began.
        std::optional<TimePoint> traceback_at;
    };

    RankOutput(EventLoop& loop, const AgentSpec& spec, OutputSink& sink);
    ~RankOutput() { sink_.on_drained(nullptr); }
    RankOutput(const RankOutput&) = delete;
    RankOutput& operator=(const RankOutput&) = delete;

    [[nodiscard]] RankLogs& logs() { return logs_; }

    void add(const Stream& stream, UniqueFd read_end);
    /// For a rank that has exited. A filter such as `tee` may still hold the end of its output and has only a
    /// moment left to pass it on, so that much is read however slow the reader.
    void read_ahead(int rank);
    /// Somebody has typed, and wants to see the echo at once.
    void expect_echo() { echo_until_ = Clock::now() + 250ms; }
    /// From now on `copy` gets all that the ranks write, as it is read and wherever it goes. It sends to the sink.
    void copy_to(std::function<void(int rank, std::string_view bytes)> copy) { copy_ = std::move(copy); }
    /// Reads what the rank has written so far, however slow the reader.
    void catch_up(int rank);
    [[nodiscard]] Tail tail(int rank);
    /// Passes on all that is left, for when no writer is.
    void close_all();

    /// When the rank last wrote, in this attempt. One that is held up by a slow reader is writing now.
    [[nodiscard]] std::optional<TimePoint> last_output(int rank) const;
    void forget_attempt() { last_output_.clear(); }
    /// Calls back once.
    void on_next_output(Callback callback) { on_next_output_ = std::move(callback); }

private:
    struct Source {
        Source(EventLoop& loop, Stream what, UniqueFd read_end)
            : stream{std::move(what)}, pipe{std::move(read_end)}, watch{loop, pipe.get()}, timer{loop} {}
        Stream stream;
        UniqueFd pipe;
        Watch watch;
        Timer timer;
        FileWriter::FileRef log;
        LineBuffer lines;
        Tail tail;
        /// Bytes that may be read in spite of congestion.
        std::size_t allowance = 0;
        /// Its place in `held_`.
        std::optional<std::list<Source*>::iterator> held;
        bool ended = false;

        [[nodiscard]] bool is_shown() const {
            return stream.route.to_console || (stream.route.to_file && (!log || log->error() != 0));
        }
    };

    [[nodiscard]] bool congested(const Source& source) const;
    void set_held(Source& source, bool held);
    void resume_held();
    void serve(Source& source);
    /// An echo belongs before the answer to what was typed, which may come through a pipe.
    void read_echo(int rank);
    /// Returns how many bytes there were.
    std::size_t read_once(Source& source);
    void drain(Source& source);
    void pass_on(const Source& source, std::string_view bytes);

    EventLoop& loop_;
    OutputSink& sink_;
    RankLogs logs_;
    /// By rank.
    std::multimap<int, Source> sources_;
    /// Those that wait for congestion to ease, the longest first.
    std::list<Source*> held_;
    std::map<int, TimePoint> last_output_;
    Callback on_next_output_;
    std::function<void(int, std::string_view)> copy_;
    TimePoint echo_until_;
};

}  // namespace dlaunch
