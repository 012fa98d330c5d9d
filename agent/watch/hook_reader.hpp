#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// Asks the hooks in one attempt's ranks on this node for stacks and traces. Any thread may use it.
class HookReader {
public:
    /// A rank that runs.
    struct Target {
        /// Its position among the ranks of the status.
        std::size_t index = 0;
        /// The process whose stack is the rank's, and all of its processes.
        pid_t main = 0;
        std::vector<pid_t> family;
        std::filesystem::path last_trace_file;
    };

    /// Blocks, for `hook_timeout` at most once it has its turn. Fills in what it gets.
    void read(const std::vector<Target>& targets, bool with_stacks, const std::optional<TraceRequest>& request,
              RankStatus& status);

private:
    /// A hook has room for one question.
    std::mutex turn_;
    int questions_ = 0;
    /// The processes that have given a trace, with its `number`. Their silence means something.
    std::map<pid_t, int> numbers_;
};

}  // namespace dlaunch
