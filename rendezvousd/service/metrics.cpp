#include "rendezvousd/service/metrics.hpp"

#include "common/os/secret_file.hpp"
#include "common/version.hpp"

namespace dlaunch {

std::string describe_metrics(StandingService& service, const Journal* journal) {
    std::string text;
    const auto begin = [&](std::string_view name, std::string_view help) {
        text += fmt::format("# HELP rendezvousd_{} {}\n# TYPE rendezvousd_{}{}", name, help, name,
                            name.ends_with("_total") ? " counter\n" : " gauge\n");
    };
    const auto single = [&](std::string_view name, std::string_view help, std::int64_t value,
                            std::string_view labels = "") {
        begin(name, help);
        text += fmt::format("rendezvousd_{}{} {}\n", name, labels, value);
    };
    const std::vector<UserFigures> users = service.figures();
    const auto by_user = [&](std::string_view name, std::string_view help, auto figure) {
        begin(name, help);
        for (const UserFigures& user : users) {
            if (user.name.empty() || is_valid_key_name(user.name))
                text += fmt::format("rendezvousd_{}{{user=\"{}\"}} {}\n", name, user.name, user.*figure);
        }
    };

    single("build_info", "The release that runs.", 1, fmt::format("{{version=\"{}\"}}", version));
    by_user("connections", "Open connections of agents and native clients.", &UserFigures::connections);
    by_user("jobs", "Jobs that have not ended.", &UserFigures::jobs);
    by_user("jobs_succeeded_total", "Jobs that exited 0.", &UserFigures::succeeded);
    by_user("jobs_failed_total", "Jobs that exited with another code.", &UserFigures::failed);
    by_user("store_keys", "Keys in the native store.", &UserFigures::keys);
    by_user("store_bytes", "What those count for against the limit.", &UserFigures::bytes);
    single("refusals_total", "Callers that greeted and were turned away.", service.refusals());
    if (journal == nullptr) return text;
    single("state_commits_total", "Batches of changes that were saved.", journal->commits());
    single("state_writable", "0 while changes cannot be saved.", journal->trouble().empty() ? 1 : 0);
    return text;
}

}  // namespace dlaunch
