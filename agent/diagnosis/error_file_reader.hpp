#pragma once

#include <deque>
#include <map>
#include <string>

#include "agent/diagnosis/local_rank.hpp"
#include "common/os/blocking_call.hpp"
#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

/// Runs steps in order, each once the error files that it needs have been read off the loop. They may be on a network
/// disk; if that does not answer, steps go ahead without them.
class ErrorFileReader {
public:
    /// What a rank has written of its own end.
    struct Written {
        /// From its error file.
        std::string traceback;
        std::optional<RankTrace> last_trace;
    };

    // Both are by rank.
    using Files = LocalRankMap;
    using Tracebacks = std::map<int, Written>;
    using Step = std::function<void(const Tracebacks&)>;

    explicit ErrorFileReader(EventLoop& loop) : reading_{loop}, deadline_{loop} {}

    /// The step runs at once if it needs no file and none is ahead of it.
    void then(Files files, Step step);
    /// Drops the steps that have not run.
    void clear();

private:
    struct Waiting {
        Files files;
        Step step;
    };

    void proceed();
    void run_first(const Tracebacks& tracebacks);

    std::deque<Waiting> waiting_;
    bool in_step_ = false;
    /// Pending beyond the deadline for as long as the disk does not answer.
    BlockingCall reading_;
    Timer deadline_;
};

}  // namespace dlaunch
