#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "agent/io/file_writer.hpp"

namespace dlaunch {

/// What to make for one attempt, in torchrun's layout: ROOT/JOB_RANDOM/attempt_N/LOCAL_RANK/stdout.log.
struct LogFolderRequest {
    std::filesystem::path root;
    std::string job_id;
    /// That of the earlier attempts, if they had one. Another takes its place if it has been removed.
    std::filesystem::path job_folder;
    int attempt = 0;
    int first_local_rank = 0;
    int ranks = 0;
    /// Relative to the attempt's folder.
    std::vector<std::filesystem::path> files;
    /// The root is in TMPDIR, where another user can take the name of a folder that has been removed.
    bool root_is_temporary = false;
};

/// As much of it as could be made.
struct LogFolder {
    std::filesystem::path job_folder;
    std::filesystem::path attempt_folder;
    /// By the names in the request.
    std::map<std::filesystem::path, FileWriter::FileRef> files;
    /// The first thing that could not be made, and its errno.
    std::filesystem::path failed;
    int error = 0;
};

/// Blocks for as long as the disk likes.
[[nodiscard]] LogFolder make_log_folder(const LogFolderRequest& request);

}  // namespace dlaunch
