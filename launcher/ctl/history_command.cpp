#include "launcher/ctl/history_command.hpp"

#include <filesystem>

#include "agent/report/history_json.hpp"
#include "agent/report/known_history.hpp"
#include "agent/report/report_files.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "launcher/ctl/history_page.hpp"
#include "launcher/ctl/history_text.hpp"
#include "launcher/ctl/job_choice.hpp"

namespace dlaunch {
namespace {

ShownHistory history_of_report(const std::string& path) {
    const std::optional<std::string> text = read_file(path, largest_report + 1);
    if (!text) {
        const int cause = errno;
        throw Failure{no_such_job,
                      fmt::format("cannot read the report {} on {}: {}", quote(path), this_host(), error_text(cause))};
    }
    if (text->size() > largest_report)
        reject_input("{} has more than {} MiB, so it is no file of --report", quote(path), largest_report >> 20U);
    try {
        const ReadJson report = ReadJson::parse(*text);
        if (report.contains("exit_code") && !report.contains("history"))
            reject_input("{} is the report of an older dlaunch, which kept no history", quote(path));
        ShownHistory shown{.state = "running", .history = read_history(report)};
        if (const ReadJson& id = report.at("job_id"); !id.is_null()) shown.job_id = id.get<std::string>();
        if (const ReadJson& code = report.at("exit_code"); !code.is_null()) {
            shown.exit_code = code.get<int>();
            shown.state = fmt::format("exited {}", code.get<int>());
        }
        return shown;
    } catch (const ReadJson::exception& error) {
        reject_input("{} is not as --report writes it ({}); name such a file, or a job", quote(path),
                     printable(error.what()));
    }
}

ShownHistory history_of_job(LiveJob job) {
    const JobSummary& summary = job.summary();
    RankStatus status = job.ask({.history = true});
    if (const auto& log = job.log(); log && !log->running) {
        if (auto reader = JobLogReader::open(log->path)) status.history = reader->read_history();
    }
    return {.job_id = summary.job_id,
            .program = std::string{trim(summary.program)},
            .state = std::move(status.state),
            .exit_code = summary.verdict ? std::optional{summary.verdict->exit_code} : std::nullopt,
            // A launcher that was killed has left no progress, which does not mean that no rank ran.
            .history = known_history(std::move(status.history),
                                     summary.progress.attempt < 0 ? std::nullopt : summary.verdict, summary.progress)};
}

/// A name that looks like a file's is one. Any other is a file only if no job has it.
ShownHistory find_history(const std::string& name, const std::function<LiveJob()>& choose) {
    std::error_code absent;
    const bool exists = std::filesystem::exists(name, absent) && !std::filesystem::is_directory(name, absent);
    if (exists && (contains(name, "/") || name.ends_with(".json"))) return history_of_report(name);
    std::optional<LiveJob> job;
    try {
        job = choose();
    } catch (const Failure& failure) {
        if (failure.code() != no_such_job) throw;
        if (exists) return history_of_report(name);
        throw Failure{no_such_job,
                      fmt::format("{}\na job in the foreground leaves its history only in the file of its --report; "
                                  "name {} in place of the job",
                                  failure.what(), name.empty() ? "that file" : "an existing one")};
    }
    return history_of_job(std::move(*job));
}

std::string history_as_json(const ShownHistory& shown) {
    Json json{{"job_id", or_null(shown.job_id)}, {"state", shown.state}, {"exit_code", or_null(shown.exit_code)}};
    add_history(shown.history, json);
    return as_document(json);
}

}  // namespace

std::string show_history(const JobCommand& command, const std::function<LiveJob()>& choose) {
    if (std::error_code absent; std::filesystem::equivalent(command.job, command.html, absent))
        reject_input("--html {} would overwrite the report; name another file", quote(command.html.native()));
    const ShownHistory shown = find_history(command.job, choose);
    if (command.html.empty()) return command.json ? history_as_json(shown) : history_as_text(shown);
    if (const int error = write_whole(command.html, history_as_page(shown)); error != 0) {
        reject_input("cannot write --html {} on {}: {}; name another file", quote(command.html.native()), this_host(),
                     error_text(error));
    }
    return {};
}

}  // namespace dlaunch
