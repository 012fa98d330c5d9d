#include "launcher/ctl/job_views.hpp"

#include "common/json.hpp"
#include "common/os/signals.hpp"
#include "common/text.hpp"
#include "launcher/ctl/table.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {
namespace {

std::string roughly(Duration time) {
    if (time < 100s) return cat(time / 1s, " s");
    return time < 100min ? cat(time / 1min, " min") : cat(time / 1h, " h ", time % 1h / 1min, " min");
}

std::string unless_zero(int number) { return number > 0 ? cat(number) : ""; }

Json describe_job(const LiveJob& job) {
    const JobCard& card = job.card();
    return {{"job_id", or_null(card.job_id)},
            {"pid", job.pid() != 0 ? Json(job.pid()) : Json{}},
            {"handle", job.handle()},
            {"user", or_null(card.user)},
            {"state", card.state},
            {"nodes", card.progress.nodes},
            {"world_size", card.progress.world_size},
            {"attempt", card.progress.attempt < 0 ? Json{} : Json(card.progress.attempt)},
            {"restarts", card.progress.restarts},
            {"age_ms", card.age.count()},
            {"command", trim(card.program)},
            {"logs", or_null(card.progress.logs)},
            {"exit_code", card.verdict ? Json(card.verdict->exit_code) : Json{}},
            {"reason", or_null(card.verdict.value_or(Verdict{}).reason)}};
}

}  // namespace

std::string jobs_as_text(const std::vector<LiveJob>& jobs, bool at_daemon) {
    std::vector<Row> rows{
        {"JOB", at_daemon ? "NUMBER" : "PID", "STATE", "NODES", "RANKS", "RESTARTS", "AGE", "COMMAND"}};
    for (const LiveJob& job : jobs) {
        const JobCard& card = job.card();
        rows.push_back({card.job_id, job.handle(), card.state.substr(0, card.state.find(':')),
                        unless_zero(card.progress.nodes), unless_zero(card.progress.world_size),
                        cat(card.progress.restarts), roughly(card.age), printable(trim(card.program), 60)});
        if (at_daemon) rows.back().insert(rows.back().begin() + 2, card.user);
    }
    if (at_daemon) rows.front().insert(rows.front().begin() + 2, "USER");
    return align(rows);
}

std::string jobs_as_json(const std::vector<LiveJob>& jobs) {
    Json json{{"jobs", Json::array()}};
    for (const LiveJob& job : jobs) json["jobs"].push_back(describe_job(job));
    return as_document(json);
}

std::string status_as_text(const LiveJob& job, const RankNews& news) {
    const JobCard& card = job.card();
    std::string text = cat("job ", card.job_id.empty() ? cat("of pid ", job.pid()) : printable(card.job_id), ": ",
                           printable(news.state, 1000),
                           card.progress.attempt > 0 ? cat(", attempt ", card.progress.attempt) : "", '\n');
    if (card.verdict && !card.verdict->reason.empty()) text += printable(card.verdict->reason, 1000) + '\n';
    if (!news.spares.empty())
        text += cat(news.ranks.empty() ? "joined: " : "spares: ", printable(list_some(news.spares), 1000), '\n');
    if (!card.progress.logs.empty()) text += cat("logs: ", printable(card.progress.logs, 1000), '\n');
    std::vector<Row> rows{{"RANK", "NODE", "HOST", "GPU", "PID", "STATE", "LAST OUTPUT"}};
    for (const RankState& rank : news.ranks) {
        std::string state{name_of(rank.life)};
        if (rank.life == RankState::Life::exited)
            state = rank.signal > 0 ? signal_name(rank.signal) : cat("exited ", rank.exit_code);
        rows.push_back({cat(rank.rank), cat(rank.node_rank), rank.host, rank.gpus, unless_zero(rank.pid), state,
                        rank.since_output ? roughly(*rank.since_output) + " ago" : ""});
    }
    return news.ranks.empty() ? text : text + align(rows);
}

std::string status_as_json(const LiveJob& job, const RankNews& news) {
    Json json = describe_job(job);
    json["state"] = news.state;
    json["spares"] = news.spares;
    json["ranks"] = Json::array();
    for (const RankState& rank : news.ranks) {
        const bool exited = rank.life == RankState::Life::exited;
        json["ranks"].push_back({{"rank", rank.rank},
                                 {"node_rank", rank.node_rank},
                                 {"host", rank.host},
                                 {"gpu", or_null(rank.gpus)},
                                 {"pid", rank.pid > 0 ? Json(rank.pid) : Json{}},
                                 {"state", name_of(rank.life)},
                                 {"exit_code", exited && rank.signal == 0 ? Json(rank.exit_code) : Json{}},
                                 {"signal", rank.signal > 0 ? Json(signal_name(rank.signal)) : Json{}},
                                 {"since_output_ms", rank.since_output ? Json(rank.since_output->count()) : Json{}}});
    }
    return as_document(json);
}

std::string stacks_as_text(const RankNews& news) {
    if (news.ranks.empty()) return cat("no rank is running; the job's state: ", printable(news.state, 1000), '\n');
    return describe_stacks(news.ranks, SIZE_MAX, SIZE_MAX) + '\n';
}

std::string stacks_as_json(const LiveJob& job, const RankNews& news) {
    Json json{{"job_id", or_null(job.card().job_id)},
              {"state", news.state},
              {"groups", Json::array()},
              {"advice", or_null(stack_advice(news.ranks))}};
    for (const StackGroup& group : group_stacks(news.ranks)) {
        json["groups"].push_back({{"ranks", group.ranks},
                                  {"state", name_of(group.example.life)},
                                  {"frames", group.has_stack ? Json(group.frames) : Json::array()}});
    }
    return as_document(json);
}

}  // namespace dlaunch
