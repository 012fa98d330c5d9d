#include "launcher/detach/kept_history.hpp"

#include <algorithm>
#include <cctype>

#include "agent/report/history_json.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "launcher/detach/kept_logs.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

/// Clusters that share a home number their jobs alike.
std::string name_kept_history(const Environment& environment) {
    std::string name =
        fmt::format("{}-{}", lookup(environment, "SLURM_CLUSTER_NAME").value_or("job"), scheduler_job(environment));
    std::ranges::replace_if(name, [](unsigned char byte) { return std::isalnum(byte) == 0; }, '-');
    return truncated(name, 200) + std::string{kept_history_suffix};
}

/// Throws a Failure.
JobHistory read_kept_history(const std::filesystem::path& path) {
    const auto text = read_file(path, largest_report);
    if (!text) throw_errno("read {} on {}", quote(path.native()), this_host());
    try {
        return read_history(ReadJson::parse(*text));
    } catch (const ReadJson::exception&) {
        reject_input("{} is damaged", quote(path.native()));
    }
}

std::string describe_earlier_runs(const JobHistory& history, const std::filesystem::path& path) {
    const std::string reason = history.attempts.empty() ? "" : history.attempts.back().reason;
    return fmt::format("this job has been requeued{}{}\n`dlaunchctl history {}` shows its earlier runs",
                       reason.empty() ? "" : "; before that, ", printable(reason, 500), printable(path.native(), 1000));
}

}  // namespace

void keep_history_across_requeues(const FollowedLimit& followed, const Environment& environment, ReportFiles& files) {
    const Scheduler* scheduler = scheduler_of_job(environment);
    if (followed.limit.policy().requeues.value_or(0) == 0 || scheduler == nullptr || scheduler->requeue == nullptr)
        return;
    const Log log{"dlaunch"};
    try {
        const std::filesystem::path folder = kept_logs_folder(environment);
        if (folder.empty()) reject_input("neither HOME nor XDG_STATE_HOME is an absolute path");
        prepare_kept_logs(folder);
        files.for_next_run = folder / name_kept_history(environment);
        if (!followed.was_requeued) return;
        files.earlier_runs = read_kept_history(files.for_next_run);
        if (followed.speaks) log.say(describe_earlier_runs(files.earlier_runs, files.for_next_run));
    } catch (const Failure& failure) {
        if (followed.speaks) log.warn(fmt::format("the job's history has only this run: {}", failure.what()));
    }
}

}  // namespace dlaunch
