#include "launcher/ctl/role_commands.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/json.hpp"
#include "launcher/ctl/job_views.hpp"
#include "launcher/roles/role_messages.hpp"

namespace dlaunch {
namespace {

bool is_role_of(const LiveJob& role, const std::string& job_id) {
    return !has_roles(role) && role.summary().job_id.starts_with(job_id + '.');
}

std::vector<LiveJob> find_roles(const LiveJob& job) {
    std::vector<LiveJob> roles = LiveJob::find_here();
    std::erase_if(roles, [&](const LiveJob& other) { return !is_role_of(other, job.summary().job_id); });
    std::ranges::sort(roles, {}, [](const LiveJob& role) { return role.summary().job_id; });
    return roles;
}

}  // namespace

bool has_roles(const LiveJob& job) { return job.summary().role == supervisor_of_roles; }

void drop_roles(std::vector<LiveJob>& jobs) {
    std::vector<std::string> ids;
    for (const LiveJob& job : jobs) {
        if (has_roles(job)) ids.push_back(job.summary().job_id);
    }
    for (const std::string& id : ids) std::erase_if(jobs, [&](const LiveJob& job) { return is_role_of(job, id); });
}

LiveJob whole_job_of(LiveJob job) {
    if (job.pid() == 0 || !contains(job.summary().job_id, ".")) return job;
    for (LiveJob& other : LiveJob::find_here()) {
        if (has_roles(other) && is_role_of(job, other.summary().job_id)) return std::move(other);
    }
    return job;
}

std::string show_roles(const LiveJob& job, const JobCommand& command) {
    const bool wants_stacks = command.name == "stacks";
    const RankStatus own{.state = job.summary().state};
    std::string text = wants_stacks ? "" : status_as_text(job, own);
    Json json = Json::parse(wants_stacks ? stacks_as_json(job, own) : status_as_json(job, own));
    json["roles"] = Json::object();
    for (LiveJob& role : find_roles(job)) {
        const std::string name = role.summary().job_id.substr(job.summary().job_id.size() + 1);
        const RankStatus status = role.ask({.depth = wants_stacks ? Depth::stacks : Depth::states});
        text += fmt::format("{}{}", text.empty() ? "" : "\n",
                            wants_stacks ? fmt::format("role {}:\n{}", printable(name), stacks_as_text(status))
                                         : status_as_text(role, status));
        const Json& part = json["roles"][name] =
            Json::parse(wants_stacks ? stacks_as_json(role, status) : status_as_json(role, status));
        for (const char* list : {"ranks", "findings", "groups", "evidence"}) {
            for (Json item : part.value(list, Json::array())) {
                item["role"] = name;
                json[list].push_back(std::move(item));
            }
        }
    }
    if (text.empty()) text = fmt::format("no role of {} runs; it is {}\n", job.title(), printable(own.state));
    return command.json ? as_document(json) : text;
}

void refuse_whole_job(const LiveJob& job, std::string_view command) {
    if (!has_roles(job) || job.has_ended()) return;
    std::vector<std::string> ids;
    for (const LiveJob& role : find_roles(job)) ids.push_back(printable(role.summary().job_id));
    reject_input("{} has roles, and `{}` takes one at a time; {}", job.title(), command,
                 ids.empty() ? "none runs just now" : "name one of " + list_some(ids));
}

}  // namespace dlaunch
