#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "common/time.hpp"

namespace dlaunch {

/// What an agent knows of one of its ranks.
struct LocalRank {
    struct Exit {
        int exit_code = 0;
        int signal = 0;
    };

    int local_rank = 0;
    std::string gpus;
    std::filesystem::path error_file;
    std::filesystem::path heartbeat_file;
    /// 0 until it has started.
    int pid = 0;
    TimePoint started;
    std::optional<Exit> exit;
    /// It reads its terminal, in a detached job.
    bool waits_for_input = false;
};

/// By rank.
using LocalRankMap = std::map<int, LocalRank>;

}  // namespace dlaunch
