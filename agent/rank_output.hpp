#pragma once

#include <list>
#include <optional>

#include "agent/line_buffer.hpp"
#include "agent/outlet.hpp"
#include "common/descriptor.hpp"

namespace dlaunch {

/// Reads the ranks' pipes and passes their lines to an outlet. A slow reader slows the ranks; nothing is dropped.
class RankOutput {
public:
    RankOutput(EventLoop& loop, Outlet& outlet);
    ~RankOutput() { outlet_.on_relief(nullptr); }
    RankOutput(const RankOutput&) = delete;
    RankOutput& operator=(const RankOutput&) = delete;

    /// Returns the end that the rank writes to.
    [[nodiscard]] UniqueFd open(int rank, Channel channel);

    /// For a rank that has exited. A filter such as `tee` may still hold the end of its output and has only a
    /// moment left to pass it on, so that much is read however slow the reader.
    void hurry(int rank);

    /// The end of what a rank that has exited wrote to standard error.
    [[nodiscard]] std::string last_words(int rank);

    /// Passes on all that is left, for when no writer is.
    void close_all();

private:
    struct Source {
        Source(EventLoop& loop, UniqueFd read_end) : pipe{std::move(read_end)}, watch{loop, pipe.get()}, timer{loop} {}
        UniqueFd pipe;
        Watch watch;
        Timer timer;
        int rank = 0;
        Channel channel = Channel::output;
        LineBuffer lines;
        std::string tail;
        /// Bytes that may be read in spite of congestion.
        std::size_t allowance = 0;
        bool held = false;
        bool ended = false;
    };

    void serve(Source& source);
    /// Returns how many bytes there were.
    std::size_t read_once(Source& source);
    void drain(Source& source);
    void pass_on(const Source& source, std::string_view bytes);

    EventLoop& loop_;
    Outlet& outlet_;
    std::list<Source> sources_;
};

/// Whether a rank's last words are those of one that merely noticed another's death.
[[nodiscard]] bool speaks_of_lost_peer(std::string_view last_words);

}  // namespace dlaunch
