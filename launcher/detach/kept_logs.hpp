#pragma once

// The folder with the logs of this user's detached jobs. Every call blocks.

#include <filesystem>
#include <optional>
#include <vector>

#include "common/os/environment.hpp"
#include "launcher/detach/job_log.hpp"

namespace dlaunch {

/// Ends the names of requeued jobs' histories, which share the folder and are removed by the same rules.
inline constexpr std::string_view kept_history_suffix = ".history.json";

/// What a log says of its job.
struct KeptLog {
    std::filesystem::path path;
    LogHeader header;
    bool running = false;
    std::optional<JobOutcome> outcome;
};

/// The state of a job whose log is complete: "exited 3", or "lost" if that has no outcome.
[[nodiscard]] std::string describe_end(const std::optional<JobOutcome>& outcome);
[[nodiscard]] Verdict verdict_of(const LogHeader& header, const std::optional<JobOutcome>& outcome);

/// Empty if the user has no home.
[[nodiscard]] std::filesystem::path kept_logs_folder(const Environment& environment);

/// A name for a new log. Nothing that the user chose is part of it. Throws a Failure if there is no folder.
[[nodiscard]] std::filesystem::path name_new_log(const Environment& environment);

/// Makes the folder, closes it to others, and removes the logs that are too old. Throws a Failure.
void prepare_kept_logs(const std::filesystem::path& folder);

/// Those that can be read, the oldest first.
[[nodiscard]] std::vector<KeptLog> list_kept_logs(const std::filesystem::path& folder);

}  // namespace dlaunch
