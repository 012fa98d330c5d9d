#include "agent/report/report_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "agent/diagnosis/error_file.hpp"
#include "agent/report/report.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

/// A link or a device, such as /dev/stdout, must be written through and not replaced.
bool is_replaceable(const std::filesystem::path& path) {
    std::error_code absent;
    return std::filesystem::is_regular_file(std::filesystem::symlink_status(path, absent)) || absent;
}

}  // namespace

/// Peers may all write one file on a shared disk.
int write_whole(const std::filesystem::path& path, std::string_view text) {
    const bool replace = is_replaceable(path);
    std::filesystem::path target = path;
    // The suffix must not take the name past what a disk allows.
    if (replace) target.replace_filename(truncated(path.filename().native(), 200) + '.' + random_hex(4));
    const bool is_stream = path.native().starts_with("/dev/") || path.native().starts_with("/proc/");
    UniqueFd file{
        ::open(target.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK | (is_stream ? O_APPEND : O_TRUNC), 0666)};
    int error = file ? write_all(file.get(), text) : errno;
    file.reset();
    if (replace && error == 0 && std::rename(target.c_str(), path.c_str()) != 0) error = errno;
    if (replace && error != 0) ::unlink(target.c_str());
    return error;
}

const std::filesystem::path& ReportFiles::first() const {
    if (!report.empty()) return report;
    return error_file.empty() ? for_next_run : error_file;
}

void ReportFiles::check() const {
    if (report.empty()) return;
    std::error_code error;
    const bool is_folder = std::filesystem::is_directory(report, error);
    const bool goes_in_folder = is_replaceable(report) && error != std::errc::filename_too_long;
    const std::filesystem::path place = goes_in_folder ? report.parent_path() / "." : report;
    if (!is_folder && ::access(place.c_str(), W_OK) == 0) return;
    const int cause = is_folder ? EISDIR : errno;
    reject_input("cannot write --report {} on {}: {}; name another file", quote(report.native()), this_host(),
                 error_text(cause));
}

void ReportFiles::make_absolute() {
    std::error_code error;
    const std::filesystem::path here = std::filesystem::current_path(error);
    for (std::filesystem::path* file : {&report, &error_file}) {
        if (!file->empty()) *file = here / *file;
    }
}

std::vector<std::string> ReportFiles::write(const std::string& job_id, const Verdict& verdict, const Progress& progress,
                                            const JobHistory& history) const {
    std::vector<std::string> complaints;
    const auto write_one = [&](const std::filesystem::path& path, const std::string& text) {
        if (const int error = write_whole(path, text); error != 0)
            complaints.push_back(
                fmt::format("cannot write {} on {}: {}", quote(path.native()), this_host(), error_text(error)));
    };
    for (const std::filesystem::path& path : {for_next_run, report}) {
        if (path.empty()) continue;
        const std::string text = report_as_json(job_id, verdict, progress, history, time_until(Clock::now(), started));
        write_one(path, extend_report ? extend_report(text) : text);
    }
    if (!error_file.empty() && verdict.details.culprit) write_one(error_file, as_error_file(verdict));
    return complaints;
}

}  // namespace dlaunch
