#include "agent/io/rank_logs.hpp"

#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "agent/io/output_route.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

constexpr Duration disk_timeout = 30s;

std::string_view file_name(Channel channel) { return channel == Channel::output ? "stdout.log" : "stderr.log"; }

}  // namespace

RankLogs::RankLogs(EventLoop& loop, const AgentSpec& spec, OutputSink& sink, Callback drained)
    : spec_{spec}, sink_{sink}, drained_{std::move(drained)}, disk_deadline_{loop}, writer_{loop, [this] {
                                                                                                review();
                                                                                            }} {}

bool RankLogs::make_job_folder(const Environment& environment) {
    std::string root = spec_.output.log_dir;
    const bool temporary = root.empty();
    if (temporary)
        root = fmt::format("{}/torchelastic_{}", lookup(environment, "TMPDIR").value_or("/tmp"), random_hex(4));
    std::string id = spec_.job_id.empty() ? "none" : spec_.job_id.substr(0, 200);
    std::ranges::replace(id, '/', '_');

    // Each node has its own, since they may share a disk and all count their ranks from 0.
    std::string path = fmt::format("{}/{}_XXXXXX", root, id);
    std::array<char, PATH_MAX> absolute{};
    if (!make_folders(root) || ::mkdtemp(path.data()) == nullptr ||
        ::realpath(path.c_str(), absolute.data()) == nullptr) {
        warn(root, errno);
        return false;
    }
    job_folder_ = absolute.data();
    if (temporary && spec_.verbosity >= 0 && spec_.node_rank.value_or(0) == 0)
        sink_.say(
            fmt::format("the logs on {} are in {}; --log-dir chooses the place", this_host(), printable(job_folder_)));
    return true;
}

std::string RankLogs::begin_attempt(int attempt, int first_local_rank, int ranks, const Environment& environment) {
    review();
    files_.clear();
    filtered_.clear();
    attempt_folder_.clear();
    if (!wants_folder(spec_.output) || (job_folder_.empty() && !make_job_folder(environment))) return {};
    std::string folder = fmt::format("{}/attempt_{}", job_folder_, attempt);
    for (int index = 0; index < ranks; ++index) {
        if (make_folders(fmt::format("{}/{}", folder, first_local_rank + index))) continue;
        warn(folder, errno);
        return {};
    }
    attempt_folder_ = folder;
    for (const Channel channel : {Channel::output, Channel::errors}) {
        if (!filters(channel).empty())
            filtered_[channel] = open_file(fmt::format("{}/filtered_{}", folder, file_name(channel)));
    }
    return folder;
}

FileWriter::FileRef RankLogs::open(int local_rank, Channel channel) {
    return attempt_folder_.empty()
               ? nullptr
               : open_file(fmt::format("{}/{}/{}", attempt_folder_, local_rank, file_name(channel)));
}

FileWriter::FileRef RankLogs::open_file(const std::string& path) {
    UniqueFd file{::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
    if (file) return files_[path] = std::make_shared<FileWriter::File>(std::move(file));
    warn(path, errno);
    return nullptr;
}

void RankLogs::write(const FileWriter::FileRef& file, std::string_view bytes) {
    writer_.write(file, std::nullopt, bytes);
}

const std::vector<std::string>& RankLogs::filters(Channel channel) const {
    return channel == Channel::output ? spec_.output.stdout_filters : spec_.output.stderr_filters;
}

void RankLogs::write_filtered(int rank, Channel channel, std::string_view lines, std::string_view prefix) {
    const FileWriter::FileRef& file = filtered_[channel];
    while (file && !lines.empty()) {
        const std::string_view line = lines.substr(0, std::min(lines.find('\n'), lines.size() - 1) + 1);
        lines.remove_prefix(line.size());
        if (std::ranges::any_of(filters(channel), [&](const std::string& part) { return contains(line, part); }))
            writer_.write(file, rank, line, prefix);
    }
}

void RankLogs::when_written(Callback written) {
    written_ = std::move(written);
    review();
}

void RankLogs::review() {
    for (const auto& [path, file] : files_) {
        if (file->error() != 0) warn(path, file->error());
    }
    drained_();
    if (!written_) return;
    if (writer_.unwritten() == 0) {
        disk_deadline_.cancel();
        std::exchange(written_, nullptr)();
        return;
    }
    disk_deadline_.after(disk_timeout, [this] {
        sink_.say(fmt::format("the disk of {} on {} has taken nothing for {}; the end of the logs is lost",
                              quote(job_folder_), this_host(), describe(disk_timeout)));
        std::exchange(written_, nullptr)();
    });
}

void RankLogs::warn(const std::string& path, int error) {
    if (std::exchange(warned_, true)) return;
    sink_.say(
        fmt::format("warning: cannot write {} on {}: {}; the job goes on, and what the logs cannot take is shown here",
                    quote(path), this_host(), error_text(error)));
}

}  // namespace dlaunch
