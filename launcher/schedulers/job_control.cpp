#include "launcher/schedulers/job_control.hpp"

#include <algorithm>
#include <ctime>

#include "common/failure.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"

namespace dlaunch {
namespace {

using Seconds = std::chrono::seconds;
/// A job's fields by name, which have the form of variables.
using JobFields = Environment;

constexpr Duration question_timeout = 20s;
/// PBS brings a job's used time up to date every two minutes, unless a site has slowed that down.
constexpr Seconds stalest_pbs_count = 10min;

std::string describe_absence(std::string_view program) {
    return fmt::format("{} is not in PATH on {}", program, this_host());
}

ScheduledJob ask_with(std::vector<std::string> command, const Environment& environment,
                      ScheduledJob (*read)(const std::string&, Duration)) {
    const auto path = find_in_path(command.front(), environment);
    if (!path) return {.error = describe_absence(command.front())};
    command.front() = *path;
    try {
        const std::string text = run_for_output(std::move(command), environment, question_timeout);
        return read(text, Duration{wall_clock_ms()});
    } catch (const Failure& failure) {
        return {.error = failure.what()};
    }
}

/// Negative and absurd numbers count as none.
std::optional<Seconds> to_seconds(std::string_view text) {
    const auto number = parse_integer(text);
    return number && *number >= 0 && *number < (1LL << 40) ? std::optional{Seconds{*number}} : std::nullopt;
}

JobFields read_scontrol_fields(const std::string& text) {
    // The first of each name counts: users' own text comes later, but for the job's name.
    JobFields fields;
    for (const std::string& line : split(text, '\n')) {
        for (const std::string& word : words(line.substr(0, line.find(" JobName=")))) {
            if (const std::size_t sign = word.find('='); sign != std::string::npos)
                fields.try_emplace(word.substr(0, sign), word.substr(sign + 1));
        }
    }
    return fields;
}

/// [[HOURS:]MINUTES:]SECONDS.
std::optional<Seconds> parse_walltime(std::string_view text) {
    const std::vector<std::string> parts = split(text, ':');
    Seconds total{};
    for (const std::string& part : parts) {
        const auto count = to_seconds(part);
        if (!count || parts.size() > 3) return std::nullopt;
        total = total * 60 + *count;
    }
    return total;
}

/// As ctime writes it, or in seconds since 1970 with that behind.
std::optional<Seconds> parse_pbs_date(const std::string& text) {
    if (const auto seconds = to_seconds(split(text, ' ').front())) return seconds;
    std::tm date{};
    if (::strptime(text.c_str(), "%a %b %d %H:%M:%S %Y", &date) == nullptr) return std::nullopt;
    return Seconds{::timegm(&date)};
}

}  // namespace

std::string describe_answer(std::string_view program, const std::string& text) {
    return fmt::format("{} on {} {}", program, this_host(),
                       trim(text).empty() ? "gave no answer" : "said " + quote(trim(text)));
}

std::string slurm_job_name(const Environment& environment) {
    const auto array = lookup(environment, "SLURM_ARRAY_JOB_ID");
    const auto task = lookup(environment, "SLURM_ARRAY_TASK_ID");
    return array && task ? fmt::format("{}_{}", *array, *task) : lookup(environment, "SLURM_JOB_ID").value_or("");
}

ScheduledJob read_slurm_job(const std::string& text, Duration now) {
    JobFields fields = read_scontrol_fields(text);
    if (!fields.contains("JobState")) return {.error = describe_answer("scontrol", text)};

    const auto end = to_seconds(fields["EndTime"]);
    const auto preempted_at = to_seconds(fields["PreemptTime"]);
    ScheduledJob job{.running = fields["JobState"] == "RUNNING",
                     .preempted = preempted_at && preempted_at >= to_seconds(fields["StartTime"]),
                     .requeues = static_cast<int>(
                         std::clamp<std::int64_t>(parse_integer(fields["Restarts"]).value_or(0), 0, INT_MAX - 1))};
    if (end && (fields["TimeLimit"] != "UNLIMITED" || job.preempted)) job.time_left = std::max(*end - now, Duration{});
    const auto nodes = [&](const std::string& name) { return fields[name] == "(null)" ? "" : fields[name]; };
    job.partition = fields["Partition"];
    job.nodes = nodes("NodeList");
    job.required_nodes = nodes("ReqNodeList");
    job.excluded_nodes = nodes("ExcNodeList");
    if (fields["BatchFlag"] == "0") {
        job.no_requeue = "Slurm requeues only the jobs of sbatch";
    } else if (fields["Requeue"] == "0") {
        job.no_requeue = "Slurm does not let this job be requeued (Requeue=0); submit it with `sbatch --requeue`";
    }
    return job;
}

ScheduledJob read_pbs_job(const std::string& text, Duration now) {
    JobFields fields;
    for (const std::string& line : split(text, '\n')) {
        if (const std::size_t sign = line.find(" = "); sign != std::string::npos)
            fields.try_emplace(std::string{trim(std::string_view{line}.substr(0, sign))}, line.substr(sign + 3));
    }
    if (!fields.contains("job_state")) return {.error = describe_answer("qstat", text)};

    ScheduledJob job{.running = fields["job_state"] == "R",
                     .no_requeue =
                         "PBS lets only its operators requeue a job; give --requeue 0, and have the script submit the "
                         "next job when dlaunch exits with 75"};
    const auto limit = parse_walltime(fields["Resource_List.walltime"]);
    if (!limit) return job;
    // The time since the start is exact, unless the job has been suspended. The count leaves that out, but lags.
    const Seconds counted = parse_walltime(fields["resources_used.walltime"]).value_or(Seconds{});
    const auto start = parse_pbs_date(fields[fields.contains("stime") ? "stime" : "start_time"]);
    const Duration used = start ? std::clamp<Duration>(now - *start, counted, counted + stalest_pbs_count) : counted;
    job.time_left = std::max(*limit - used, Duration{});
    return job;
}

ScheduledJob ask_slurm_about_job(const Environment& environment) {
    Environment own = environment;
    own["SLURM_TIME_FORMAT"] = "%s";
    return ask_with({"scontrol", "show", "job", slurm_job_name(environment)}, own, read_slurm_job);
}

std::string ask_slurm_for_nodes_of(const std::string& partition, const Environment& environment) {
    const auto scontrol = find_in_path("scontrol", environment);
    if (!scontrol) reject_input("{}", describe_absence("scontrol"));
    const std::string text =
        run_for_output({*scontrol, "--all", "show", "partition", partition}, environment, question_timeout);
    JobFields fields = read_scontrol_fields(text);
    if (!fields.contains("Nodes")) reject_input("{}", describe_answer("scontrol", text));
    return fields["Nodes"];
}

ScheduledJob ask_pbs_about_job(const Environment& environment) {
    Environment own = environment;
    own["TZ"] = "UTC0";
    return ask_with({"qstat", "-f", lookup(environment, "PBS_JOBID").value_or("")}, own, read_pbs_job);
}

}  // namespace dlaunch
