#include "launcher/detach/kept_logs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/failure.hpp"
#include "common/os/folder.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view log_suffix = ".joblog";
constexpr Duration always_kept_for = 24h;
constexpr Duration never_kept_past = 30 * 24h;
/// Between those two ages, a log goes once the newer ones have reached either of these.
constexpr std::int64_t most_kept_logs = 1000;
constexpr std::int64_t most_kept_bytes = 1 << 30;

std::vector<std::filesystem::path> log_paths(const std::filesystem::path& folder, bool with_histories = false) {
    std::vector<std::filesystem::path> paths;
    for (const std::string& name : list_folder(folder)) {
        if (name.ends_with(log_suffix) || (with_histories && name.ends_with(kept_history_suffix)))
            paths.push_back(folder / name);
    }
    return paths;
}

void remove_old_logs(const std::filesystem::path& folder) {
    struct Candidate {
        std::filesystem::path path;
        Duration age{};
        std::int64_t bytes = 0;
    };
    std::vector<Candidate> logs;
    const Duration now{wall_clock_ms()};
    for (const std::filesystem::path& path : log_paths(folder, true)) {
        struct stat status{};
        if (::lstat(path.c_str(), &status) == 0)
            logs.push_back({path, now - std::chrono::seconds{status.st_mtime}, status.st_size});
    }
    std::ranges::sort(logs, {}, &Candidate::age);
    std::int64_t newer_logs = 0;
    std::int64_t newer_bytes = 0;
    for (const Candidate& log : logs) {
        const bool crowded = newer_logs >= most_kept_logs || newer_bytes >= most_kept_bytes;
        ++newer_logs;
        newer_bytes += log.bytes;
        if (log.age < (crowded ? always_kept_for : never_kept_past)) continue;
        const auto reader = JobLogReader::open(log.path);
        if (!reader || !reader->is_being_written()) ::unlink(log.path.c_str());
    }
}

}  // namespace

std::string describe_end(const std::optional<JobOutcome>& outcome) {
    return outcome ? fmt::format("exited {}", outcome->exit_code) : "lost";
}

Verdict verdict_of(const LogHeader& header, const std::optional<JobOutcome>& outcome) {
    if (outcome) return {outcome->exit_code, outcome->reason};
    return {exit_code::cannot_run, fmt::format("its dlaunch (pid {}) on {} was killed, or that host went down",
                                               header.pid, printable(header.host))};
}

std::filesystem::path kept_logs_folder(const Environment& environment) {
    // Not XDG_RUNTIME_DIR, which goes at the last logout.
    std::filesystem::path state = lookup(environment, "XDG_STATE_HOME").value_or("");
    if (!state.is_absolute()) state = std::filesystem::path{lookup(environment, "HOME").value_or("")} / ".local/state";
    return state.is_absolute() ? state / "dlaunch/jobs" : std::filesystem::path{};
}

std::filesystem::path name_new_log(const Environment& environment) {
    const std::filesystem::path folder = kept_logs_folder(environment);
    if (folder.empty())
        reject_input("--detach needs a folder for the job's log on {}; set HOME or XDG_STATE_HOME to an absolute path",
                     this_host());
    return folder / fmt::format("{:014}-{}{}", wall_clock_ms(), random_hex(4), log_suffix);
}

void prepare_kept_logs(const std::filesystem::path& folder) {
    // chmod also fails if the folder is another user's.
    if (!make_folders(folder.parent_path()) || (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) ||
        ::chmod(folder.c_str(), 0700) != 0) {
        const int cause = errno;
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot keep the job's log in {} on {}: {}; set XDG_STATE_HOME to another folder",
                                  quote(folder.native()), this_host(), error_text(cause))};
    }
    remove_old_logs(folder);
}

std::vector<KeptLog> list_kept_logs(const std::filesystem::path& folder) {
    std::vector<KeptLog> logs;
    for (const std::filesystem::path& path : log_paths(folder)) {
        const auto reader = JobLogReader::open(path);
        if (!reader) continue;
        const bool running = reader->is_being_written();
        logs.push_back({path, reader->header(), running, running ? std::nullopt : reader->outcome()});
    }
    return logs;
}

}  // namespace dlaunch
