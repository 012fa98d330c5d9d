#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/diagnosis/local_rank.hpp"
#include "agent/io/rank_input.hpp"
#include "agent/io/rank_output.hpp"

namespace dlaunch {

/// The terminals that this node's ranks read in a detached job, and the agent's side of `dlaunchctl attach`.
/// A rank that reads one waits until somebody attaches, and that is said.
class RankTerminals {
public:
    using Reply = std::function<void(const AttachReply&)>;

    /// It keeps `waits_for_input` in `ranks` up to date.
    RankTerminals(EventLoop& loop, OutputSink& sink, RankOutput& output, LocalRankMap& ranks, Reply reply);

    /// Warns, and gives nothing, if the node has no pty left. Throws a Failure at the limit on descriptors.
    [[nodiscard]] std::optional<Pty> open(int rank);
    /// False if the rank has no terminal here.
    bool take(const AttachRequest& request);

    /// For a rank that has exited.
    void close(int rank);
    void close_all();

private:
    struct Terminal {
        UniqueFd master;
        /// The end of what the rank has written to either stream, which holds its prompt.
        std::string recent;
        /// Present while somebody is attached.
        std::optional<RankInput> input;
        /// How many looks in a row have found the rank waiting, with nothing typed in between.
        int looks_waiting = 0;
        /// The log has a note on this wait.
        bool noted = false;
    };

    void copy_output(int rank, std::string_view bytes);
    void look_for_waits();

    EventLoop& loop_;
    OutputSink& sink_;
    RankOutput& output_;
    LocalRankMap& ranks_;
    Reply reply_;
    std::map<int, Terminal> terminals_;
    Timer next_look_;
    bool warned_ = false;
};

}  // namespace dlaunch
