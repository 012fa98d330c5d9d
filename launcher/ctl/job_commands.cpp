#include "launcher/ctl/job_commands.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/signals.hpp"
#include "common/socket.hpp"
#include "launcher/ctl/job_views.hpp"

namespace dlaunch {
namespace {

constexpr int no_such_job = 1;

LiveJob choose(std::vector<LiveJob> jobs, const std::optional<std::string>& name) {
    const auto is_named = [&](const LiveJob& job) { return job.card().job_id == name || cat(job.pid()) == name; };
    const bool exact = std::ranges::any_of(jobs, is_named);
    std::erase_if(jobs, [&](const LiveJob& job) {
        return exact ? !is_named(job) : !job.card().job_id.starts_with(name.value_or(""));
    });
    if (jobs.empty()) {
        throw Failure{no_such_job, cat("you have no job", name ? " " + quote(*name) : "", " on ", this_host(),
                                       "; run this on one of the job's nodes, or where you started it")};
    }
    if (jobs.size() > 1) reject_input("name one of these jobs, by its id or pid:\n", trim(jobs_as_text(jobs)));
    return std::move(jobs.front());
}

int print(const std::string& text) {
    const int error = write_all(STDOUT_FILENO, text);
    return error == 0 || error == EPIPE ? 0 : exit_code::cannot_run;
}

}  // namespace

bool is_job_command(std::string_view word) {
    return word == "jobs" || word == "status" || word == "stacks" || word == "stop";
}

int run_job_command(std::vector<std::string> arguments) {
    ignore_signal(SIGPIPE);
    const std::string command = arguments.front();
    const bool flagged = std::erase(arguments, command == "stop" ? "--kill" : "--json") > 0;
    const std::size_t most_words = command == "jobs" ? 1 : 2;
    for (std::size_t index = 1; index < arguments.size(); ++index) {
        // An empty word is an unset shell variable, and must not stand for whichever job there is.
        if (index >= most_words || arguments[index].empty() || arguments[index].starts_with('-'))
            reject_input(command, " does not take ", quote(arguments[index]), "; see dlaunchctl --help");
    }

    std::vector<LiveJob> jobs = LiveJob::find_all();
    if (command == "jobs") return print(flagged ? jobs_as_json(jobs) : jobs_as_text(jobs));
    LiveJob job = choose(std::move(jobs), arguments.size() > 1 ? std::optional{arguments[1]} : std::nullopt);
    if (command == "stop") {
        job.stop(flagged);
        return 0;
    }
    const RankNews news = job.ask(command == "status" ? Depth::states : Depth::stacks);
    if (command == "status") return print(flagged ? status_as_json(job, news) : status_as_text(job, news));
    return print(flagged ? stacks_as_json(job, news) : stacks_as_text(news));
}

}  // namespace dlaunch
