#include "rendezvousd/service/metrics.hpp"

#include <functional>

#include "common/os/secret_file.hpp"
#include "common/version.hpp"

namespace dlaunch {
namespace {

/// Writes one metric after another.
class MetricsPage {
public:
    explicit MetricsPage(std::vector<UserFigures> users) : users_{std::move(users)} {
        std::erase_if(users_,
                      [](const UserFigures& user) { return !user.name.empty() && !is_valid_key_name(user.name); });
    }

    void begin(std::string_view name, std::string_view help) {
        name_ = fmt::format("rendezvousd_{}", name);
        text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                             name.ends_with("_total") ? "counter" : "gauge");
    }

    void single(std::string_view name, std::string_view help, std::int64_t value, std::string_view labels = "") {
        begin(name, help);
        text_ += fmt::format("{}{} {}\n", name_, labels, value);
    }

    /// Adds a line to the metric that was begun last.
    template <class Value>
    void add(const UserFigures& user, Value value, std::string_view more_labels = "") {
        text_ += fmt::format("{}{{user=\"{}\"{}}} {}\n", name_, user.name, more_labels, value);
    }

    template <class Figure>
    void by_user(std::string_view name, std::string_view help, Figure figure) {
        begin(name, help);
        for (const UserFigures& user : users_) add(user, std::invoke(figure, user));
    }

    [[nodiscard]] const std::vector<UserFigures>& users() const { return users_; }
    [[nodiscard]] const std::string& text() const { return text_; }

private:
    std::vector<UserFigures> users_;
    std::string name_;
    std::string text_;
};

double in_seconds(Duration time) { return std::chrono::duration<double>{time}.count(); }

void add_histories(MetricsPage& page) {
    using User = const UserFigures&;
    page.by_user("attempts_total", "Attempts whose ranks were started.",
                 [](User user) { return user.history.counts.totals.attempts; });
    page.by_user("restarts_total", "Restarts that were spent.", [](User user) { return user.history.counts.restarts; });
    page.begin("stalls_total", "Times that a job's collectives stood still.");
    for (User user : page.users()) {
        for (const StallKind& each : stall_kinds)
            page.add(user, user.history.counts.totals.stalls.*each.count,
                     fmt::format(",verdict=\"{}\"", name_of(each.kind)));
    }
    page.by_user("stalled_jobs", "Jobs whose collectives stand still now.",
                 [](User user) { return user.history.stalled_jobs; });
    page.by_user("stragglers_total", "Ranks that were found slow, each once in an attempt.",
                 [](User user) { return user.history.counts.totals.stragglers; });
    page.by_user("stragglers", "Ranks that are slow now.", [](User user) { return user.history.slow_ranks; });
    page.by_user("job_seconds_total", "The time of attempts that have ended, and between attempts.",
                 [](User user) { return in_seconds(user.history.counts.totals.duration); });
    page.begin("lost_seconds_total", "The part of that in which ranks could not work.");
    for (User user : page.users()) {
        for (const LostPart& part : lost_parts)
            page.add(user, in_seconds(user.history.counts.totals.lost.*part.time),
                     fmt::format(",kind=\"{}\"", part.name));
    }
    page.begin("goodput_ratio", "The share of their time in which ranks could work, for jobs that have not ended.");
    for (User user : page.users()) {
        if (user.history.live.attempts > 0) page.add(user, user.history.live.goodput());
    }
}

}  // namespace

std::string describe_metrics(StandingService* service, const Journal* journal) {
    MetricsPage page{service != nullptr ? service->figures() : std::vector<UserFigures>{}};
    page.single("build_info", "The release that runs.", 1, fmt::format("{{version=\"{}\"}}", version));
    page.single("leader", "1 while this daemon serves, and 0 while it stands by.", service != nullptr ? 1 : 0);
    if (service == nullptr) return page.text();
    page.by_user("connections", "Open connections of agents and native clients.", &UserFigures::connections);
    page.by_user("jobs", "Jobs that have not ended.", &UserFigures::jobs);
    page.by_user("jobs_succeeded_total", "Jobs that exited 0.", &UserFigures::succeeded);
    page.by_user("jobs_failed_total", "Jobs that exited with another code.", &UserFigures::failed);
    add_histories(page);
    page.by_user("store_keys", "Keys in the native store.", &UserFigures::keys);
    page.by_user("store_bytes", "What those count for against the limit.", &UserFigures::bytes);
    page.single("refusals_total", "Callers that greeted and were turned away.", service->refusals());
    if (journal == nullptr) return page.text();
    page.single("state_commits_total", "Batches of changes that were saved.", journal->commits());
    page.single("state_writable", "0 while changes cannot be saved.", journal->trouble().empty() ? 1 : 0);
    return page.text();
}

}  // namespace dlaunch
