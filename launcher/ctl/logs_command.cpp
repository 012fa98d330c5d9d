#include "launcher/ctl/logs_command.hpp"

#include <unistd.h>

#include <set>

#include "agent/io/console.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/readiness.hpp"
#include "launcher/ctl/job_choice.hpp"

namespace dlaunch {
namespace {

/// No event tells of a write by another host, or of a lock that has been dropped.
constexpr Duration follow_interval = 100ms;

/// Prints a log's records as the job would have printed them in the foreground.
class LogPrinter {
public:
    explicit LogPrinter(const std::vector<int>& ranks) : chosen_{ranks.begin(), ranks.end()}, silent_{chosen_} {}

    void print(const LogEntry& entry) {
        if (const auto* lines = std::get_if<OwnLines>(&entry)) say("dlaunch", lines->text);
        const auto* output = std::get_if<Output>(&entry);
        if (output == nullptr || (!chosen_.empty() && !chosen_.contains(output->rank))) return;
        silent_.erase(output->rank);
        put(output->channel, source_of(output->rank, output->channel), output->bytes, output->prefix);
    }

    void say(const std::string& program, std::string_view text) {
        Log{program, [this](std::string_view lines) { put(Channel::errors, own_source, lines, ""); }}.say(text);
    }

    /// Returns early if the reader goes away.
    void pause() { reader_gone_ |= becomes_ready(STDOUT_FILENO, 0, Clock::now() + follow_interval); }

    [[nodiscard]] bool has_reader() const { return !reader_gone_; }
    /// The chosen ranks that have printed nothing.
    [[nodiscard]] std::vector<int> silent_ranks() const { return {silent_.begin(), silent_.end()}; }

private:
    void put(Channel channel, int source, std::string_view bytes, std::string_view prefix) {
        const bool apart = channel == Channel::errors && !one_file_;
        std::string merged;
        (apart ? errors_ : output_).merge(source, bytes, merged, prefix);
        const int error = write_all(apart ? STDERR_FILENO : STDOUT_FILENO, merged);
        reader_gone_ |= error == EPIPE;
        if (error != 0 && error != EPIPE) throw_errno("write to standard {}", apart ? "error" : "output");
    }

    std::set<int> chosen_;
    std::set<int> silent_;
    bool one_file_ = errors_share_output();
    LineMerger output_;
    LineMerger errors_;
    bool reader_gone_ = false;
};

struct ChosenLog {
    JobLogReader reader;
    std::string title;
};

ChosenLog open_chosen_log(const std::string& name) {
    const LiveJob job = choose_job_for_logs(name);
    const JobSummary& summary = job.summary();
    if (const auto& log = job.log()) {
        if (auto reader = JobLogReader::open(log->path)) return {std::move(*reader), job.title()};
    }
    if (summary.detached_on.empty()) {
        throw Failure{
            no_such_job,
            fmt::format("{} was not started with --detach, so its output goes to where it was started{}", job.title(),
                        summary.progress.logs.empty()
                            ? ""
                            : fmt::format("; its log files are in {}", printable(summary.progress.logs, 1000)))};
    }
    if (summary.detached_on != this_host())
        throw Failure{no_such_job, fmt::format("{} keeps its log on {}; run this there", job.title(),
                                               printable(summary.detached_on))};
    throw Failure{
        no_such_job,
        fmt::format("the log of {} is not in {}; it was removed, or the job has another HOME or XDG_STATE_HOME",
                    job.title(), quote(kept_logs_folder(current_environment()).native()))};
}

/// What the records do not tell.
std::vector<std::string> closing_lines(const ChosenLog& log, bool running, const std::vector<int>& silent_ranks) {
    const LogHeader& header = log.reader.header();
    const auto outcome = running ? std::nullopt : log.reader.outcome();
    std::vector<std::string> lines;
    if (!silent_ranks.empty())
        lines.push_back(fmt::format("the log from {} has no output of {}", header.host, name_ranks(silent_ranks)));
    if (const auto loss = log.reader.loss())
        lines.push_back(
            fmt::format("warning: some output is missing, since {} could not write it: {}", header.host, loss->cause));
    if (outcome && !outcome->progress.logs.empty())
        lines.push_back("more logs: " + printable(outcome->progress.logs, 1000));
    if (running) return lines;
    const std::string reason = verdict_of(header, outcome).reason;
    lines.push_back(fmt::format("{} {}{}{}{}", log.title, outcome ? "" : "was ", describe_end(outcome),
                                reason.empty() ? "" : ": ", reason.substr(0, reason.find('\n'))));
    return lines;
}

}  // namespace

void print_logs(const LogsCommand& command) {
    ChosenLog log = open_chosen_log(command.job);
    LogPrinter printer{command.ranks};
    bool running = true;
    while (printer.has_reader()) {
        running = log.reader.is_being_written();  // First, so that no record can come after the last look.
        for (auto entry = log.reader.next(); entry && printer.has_reader(); entry = log.reader.next())
            printer.print(*entry);
        if (!running || !command.follow) break;
        printer.pause();
    }
    if (!printer.has_reader()) return;
    for (const std::string& line : closing_lines(log, running, printer.silent_ranks())) printer.say("dlaunchctl", line);
}

}  // namespace dlaunch
