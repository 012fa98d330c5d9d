#include "agent/io/rank_logs.hpp"

#include <algorithm>

#include "agent/io/output_route.hpp"
#include "common/failure.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

constexpr Duration disk_timeout = 30s;

std::string_view file_name(Channel channel) { return channel == Channel::output ? "stdout.log" : "stderr.log"; }

std::filesystem::path rank_log_name(int local_rank, Channel channel) {
    return std::filesystem::path{std::to_string(local_rank)} / file_name(channel);
}

std::filesystem::path filtered_log_name(Channel channel) { return fmt::format("filtered_{}", file_name(channel)); }

}  // namespace

RankLogs::RankLogs(EventLoop& loop, const AgentSpec& spec, OutputSink& sink, Callback drained)
    : spec_{spec}, sink_{sink}, drained_{std::move(drained)}, making_folder_{loop}, disk_deadline_{loop} {
    if (wants_folder(spec.output)) writer_.emplace(loop, [this] { review(); });
}

void RankLogs::begin_attempt(int attempt, int first_local_rank, int ranks, const Environment& environment,
                             Callback ready) {
    if (!wants_folder(spec_.output)) {
        ready();
        return;
    }
    review();
    const auto root = request_.emplace(request_for(attempt, first_local_rank, ranks, environment)).root;
    ready_ = std::move(ready);
    disk_deadline_.after(disk_timeout, [this, root] {
        warn(root, fmt::format("its disk has not answered for {}", describe(disk_timeout)));
        request_.reset();
        std::exchange(ready_, nullptr)();
    });
    // An earlier attempt's call may be making the job's folder, of which there must be only one.
    if (!making_folder_.pending()) make_folder();
}

void RankLogs::make_folder() {
    std::optional<LogFolderRequest> request = std::exchange(request_, std::nullopt);
    if (!request) return;
    request->job_folder = folder_.job_folder;
    making_folder_.start(
        [request = std::move(*request), earlier = std::exchange(folder_, {folder_.job_folder})]() mutable {
            earlier.files.clear();  // Closing can block too.
            return make_log_folder(request);
        },
        [this](LogFolder made) {
            if (request_ || !ready_) {
                adopt({made.job_folder});  // Its attempt has gone on without it.
                make_folder();
                return;
            }
            disk_deadline_.cancel();
            adopt(std::move(made));
            std::exchange(ready_, nullptr)();
        });
}

void RankLogs::cancel_attempt() {
    request_.reset();
    ready_ = nullptr;
    disk_deadline_.cancel();
}

LogFolderRequest RankLogs::request_for(int attempt, int first_local_rank, int ranks,
                                       const Environment& environment) const {
    LogFolderRequest request{spec_.output.log_dir, spec_.job_id, {}, attempt, first_local_rank, ranks};
    request.root_is_temporary = request.root.empty();
    if (request.root_is_temporary)
        request.root =
            std::filesystem::path{lookup(environment, "TMPDIR").value_or("/tmp")} / ("torchelastic_" + random_hex(4));
    for (const Channel channel : {Channel::output, Channel::errors}) {
        if (!filters(channel).empty()) request.files.push_back(filtered_log_name(channel));
        for (int local_rank = first_local_rank; local_rank < first_local_rank + ranks; ++local_rank) {
            if (route_output(spec_.output, {.local_rank = local_rank}, channel).to_file)
                request.files.push_back(rank_log_name(local_rank, channel));
        }
    }
    return request;
}

void RankLogs::adopt(LogFolder made) {
    const bool is_new = folder_.job_folder != made.job_folder;
    folder_ = std::move(made);
    if (is_new && spec_.output.log_dir.empty() && spec_.verbosity >= 0 && spec_.node_rank.value_or(0) == 0)
        sink_.say(fmt::format("the logs on {} are in {}; --log-dir chooses the place", this_host(),
                              printable(job_folder().native())));
    if (folder_.error != 0) warn(folder_.failed, error_text(folder_.error));
}

FileWriter::FileRef RankLogs::file(int local_rank, Channel channel) const {
    return file_named(rank_log_name(local_rank, channel));
}

FileWriter::FileRef RankLogs::file_named(const std::filesystem::path& name) const {
    const auto found = folder_.files.find(name);
    return found == folder_.files.end() ? nullptr : found->second;
}

void RankLogs::write(const FileWriter::FileRef& file, std::string_view bytes) {
    if (writer_) writer_->write(file, std::nullopt, bytes);
}

const std::vector<std::string>& RankLogs::filters(Channel channel) const {
    return channel == Channel::output ? spec_.output.stdout_filters : spec_.output.stderr_filters;
}

void RankLogs::write_filtered(int rank, Channel channel, std::string_view lines, std::string_view prefix) {
    if (!writer_ || filters(channel).empty()) return;
    const FileWriter::FileRef file = file_named(filtered_log_name(channel));
    while (file && !lines.empty()) {
        const std::string_view line = lines.substr(0, std::min(lines.find('\n'), lines.size() - 1) + 1);
        lines.remove_prefix(line.size());
        if (std::ranges::any_of(filters(channel), [&](const std::string& part) { return contains(line, part); }))
            writer_->write(file, rank, line, prefix);
    }
}

void RankLogs::when_written(Callback written) {
    written_ = std::move(written);
    review();
}

void RankLogs::review() {
    if (!warned_ && writer_ && writer_->has_failed()) {
        for (const auto& [name, file] : folder_.files) {
            if (file->error() != 0) warn(attempt_folder() / name, error_text(file->error()));
        }
    }
    drained_();
    if (!written_) return;
    if (!writer_ || writer_->unwritten() == 0) {
        disk_deadline_.cancel();
        std::exchange(written_, nullptr)();
        return;
    }
    disk_deadline_.after(disk_timeout, [this] {
        sink_.say(fmt::format("the disk of {} on {} has taken nothing for {}; the end of the logs is lost",
                              quote(job_folder().native()), this_host(), describe(disk_timeout)));
        std::exchange(written_, nullptr)();
    });
}

void RankLogs::warn(const std::filesystem::path& path, const std::string& why) {
    if (std::exchange(warned_, true)) return;
    sink_.say(
        fmt::format("warning: cannot write {} on {}: {}; the job goes on, and what the logs cannot take is shown here",
                    quote(path.native()), this_host(), why));
}

}  // namespace dlaunch
