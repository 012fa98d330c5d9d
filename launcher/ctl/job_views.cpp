#include "launcher/ctl/job_views.hpp"

#include "agent/report/finding_json.hpp"
#include "common/json.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"
#include "launcher/ctl/table.hpp"
#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {
namespace {

std::string roughly(Duration time) {
    if (time < 100s) return fmt::format("{} s", time / 1s);
    return time < 100min ? fmt::format("{} min", time / 1min) : fmt::format("{} h {} min", time / 1h, time % 1h / 1min);
}

std::string unless_zero(int number) { return number > 0 ? std::to_string(number) : ""; }

Json describe_job(const LiveJob& job) {
    const JobSummary& summary = job.summary();
    return {{"job_id", or_null(summary.job_id)},
            {"pid", job.pid() != 0 ? Json(job.pid()) : Json{}},
            {"handle", job.handle()},
            {"user", or_null(summary.user)},
            {"state", summary.state},
            {"nodes", summary.progress.nodes},
            {"world_size", summary.progress.world_size},
            {"attempt", summary.progress.attempt < 0 ? Json{} : Json(summary.progress.attempt)},
            {"restarts", summary.progress.restarts},
            {"age_ms", summary.age.count()},
            {"command", trim(summary.program)},
            {"logs", or_null(summary.progress.logs)},
            {"exit_code", summary.verdict ? Json(summary.verdict->exit_code) : Json{}},
            {"reason", or_null(summary.verdict.value_or(Verdict{}).reason)},
            {"detached_on", or_null(summary.detached_on)}};
}

}  // namespace

std::string jobs_as_text(const std::vector<LiveJob>& jobs, bool at_daemon) {
    std::vector<Row> rows{
        {"JOB", at_daemon ? "NUMBER" : "PID", "STATE", "NODES", "RANKS", "RESTARTS", "AGE", "COMMAND"}};
    for (const LiveJob& job : jobs) {
        const JobSummary& summary = job.summary();
        rows.push_back({summary.job_id, job.handle(), summary.state.substr(0, summary.state.find(':')),
                        unless_zero(summary.progress.nodes), unless_zero(summary.progress.world_size),
                        std::to_string(summary.progress.restarts), roughly(summary.age),
                        printable(trim(summary.program), 60)});
        if (at_daemon) rows.back().insert(rows.back().begin() + 2, summary.user);
    }
    if (at_daemon) rows.front().insert(rows.front().begin() + 2, "USER");
    return align(rows);
}

std::string jobs_as_json(const std::vector<LiveJob>& jobs) {
    Json json{{"jobs", Json::array()}};
    for (const LiveJob& job : jobs) json["jobs"].push_back(describe_job(job));
    return as_document(json);
}

std::string status_as_text(const LiveJob& job, const RankStatus& status) {
    const JobSummary& summary = job.summary();
    std::string text = fmt::format(
        "job {}: {}{}\n", summary.job_id.empty() ? fmt::format("of pid {}", job.pid()) : printable(summary.job_id),
        printable(status.state, 1000),
        summary.progress.attempt > 0 ? fmt::format(", attempt {}", summary.progress.attempt) : "");
    if (summary.verdict && !summary.verdict->reason.empty()) text += printable(summary.verdict->reason, 1000) + '\n';
    for (const WatchFinding& finding : status.findings) {
        text += printable(finding.headline, 2000) + '\n';
        if (!finding.details.empty()) text += printable_lines(finding.details) + '\n';
    }
    if (!status.spares.empty())
        text += fmt::format("{}{}\n",
                            status.ranks.empty() ? "joined: " : "spares: ", printable(list_some(status.spares), 1000));
    if (!status.evicted.empty()) text += fmt::format("evicted: {}\n", printable(list_some(status.evicted), 1000));
    if (!summary.progress.logs.empty()) text += fmt::format("logs: {}\n", printable(summary.progress.logs, 1000));
    std::vector<Row> rows{{"RANK", "NODE", "HOST", "GPU", "PID", "STATE", "LAST OUTPUT"}};
    for (const RankState& rank : status.ranks) {
        std::string state{name_of(rank.life)};
        if (rank.waits_for_input) state = "waits for input";
        if (rank.life == RankState::Life::exited)
            state = rank.signal > 0 ? signal_name(rank.signal) : fmt::format("exited {}", rank.exit_code);
        rows.push_back({std::to_string(rank.rank), std::to_string(rank.node_rank), rank.host, rank.gpus,
                        unless_zero(rank.pid), state, rank.since_output ? roughly(*rank.since_output) + " ago" : ""});
    }
    return status.ranks.empty() ? text : text + align(rows);
}

std::string status_as_json(const LiveJob& job, const RankStatus& status) {
    Json json = describe_job(job);
    json["state"] = status.state;
    json["spares"] = status.spares;
    json["evicted"] = status.evicted;
    json["findings"] = Json::array();
    for (const WatchFinding& finding : status.findings) json["findings"].push_back(describe_finding(finding));
    json["ranks"] = Json::array();
    for (const RankState& rank : status.ranks) {
        const bool exited = rank.life == RankState::Life::exited;
        json["ranks"].push_back({{"rank", rank.rank},
                                 {"node_rank", rank.node_rank},
                                 {"host", rank.host},
                                 {"gpu", or_null(rank.gpus)},
                                 {"pid", rank.pid > 0 ? Json(rank.pid) : Json{}},
                                 {"state", name_of(rank.life)},
                                 {"exit_code", exited && rank.signal == 0 ? Json(rank.exit_code) : Json{}},
                                 {"signal", rank.signal > 0 ? Json(signal_name(rank.signal)) : Json{}},
                                 {"since_output_ms", rank.since_output ? Json(rank.since_output->count()) : Json{}},
                                 {"waits_for_input", rank.waits_for_input}});
    }
    return as_document(json);
}

std::string stacks_as_text(const RankStatus& status) {
    if (status.ranks.empty())
        return fmt::format("no rank is running; the job's state: {}\n", printable(status.state, 1000));
    return describe_stacks(status.ranks, SIZE_MAX, SIZE_MAX) + describe_all_evidence(status, SIZE_MAX) + '\n';
}

std::string stacks_as_json(const LiveJob& job, const RankStatus& status) {
    Json json{{"job_id", or_null(job.summary().job_id)},
              {"state", status.state},
              {"groups", Json::array()},
              {"advice", or_null(stack_advice(status.ranks))}};
    for (const StackGroup& group : group_stacks(status.ranks)) {
        Json workers = Json::array();
        for (const WorkerState& worker : group.example.workers)
            workers.push_back(
                {{"rank", group.example.rank}, {"pid", worker.pid}, {"frames", split(worker.stack, '\n')}});
        json["groups"].push_back({{"ranks", group.ranks},
                                  {"state", name_of(group.example.life)},
                                  {"frames", group.has_stack ? Json(group.frames) : Json::array()},
                                  {"workers", workers}});
    }
    Json& evidence = json["evidence"] = Json::array();
    for (const RankState& rank : status.ranks) {
        for (const std::string& phrase : rank.evidence)
            evidence.push_back({{"host", rank.host}, {"rank", rank.rank}, {"text", phrase}});
    }
    for (const NodeEvidence& seen : status.node_evidence)
        evidence.push_back({{"host", seen.host}, {"rank", nullptr}, {"text", seen.text}});
    return as_document(json);
}

}  // namespace dlaunch
