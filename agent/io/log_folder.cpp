#include "agent/io/log_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {

namespace {

/// Each node has its own, since they may share a disk and all count their ranks from 0. On failure errno says why.
std::filesystem::path make_job_folder(const std::filesystem::path& root, const std::string& job_id) {
    std::string name = job_id.empty() ? "none" : truncated(job_id, 200);
    std::ranges::replace(name, '/', '_');
    std::string path = root / (name + "_XXXXXX");
    if (!make_folders(root) || ::mkdtemp(path.data()) == nullptr) return {};
    std::error_code error;
    std::filesystem::path absolute = std::filesystem::canonical(path, error);
    errno = error.value();
    return absolute;
}

bool still_has_job_folder(const LogFolderRequest& request) {
    struct stat folder{};
    if (!request.root_is_temporary) return ::stat(request.job_folder.c_str(), &folder) == 0;
    return ::lstat(request.job_folder.c_str(), &folder) == 0 && S_ISDIR(folder.st_mode) && folder.st_uid == ::geteuid();
}

}  // namespace

LogFolder make_log_folder(const LogFolderRequest& request) {
    LogFolder made;
    const auto note_failure = [&made](const std::filesystem::path& path) {
        if (made.error != 0) return;
        made.error = errno;
        made.failed = path;
    };
    made.job_folder =
        still_has_job_folder(request) ? request.job_folder : make_job_folder(request.root, request.job_id);
    if (made.job_folder.empty()) {
        note_failure(request.root);
        return made;
    }
    const std::filesystem::path folder = made.job_folder / fmt::format("attempt_{}", request.attempt);
    for (int index = 0; index < request.ranks; ++index) {
        if (make_folders(folder / std::to_string(request.first_local_rank + index))) continue;
        note_failure(folder);
        return made;
    }
    made.attempt_folder = folder;
    for (const std::filesystem::path& name : request.files) {
        const std::filesystem::path path = folder / name;
        if (UniqueFd file{::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)}) {
            made.files[name] = std::make_shared<FileWriter::File>(std::move(file));
        } else {
            note_failure(path);
        }
    }
    return made;
}

}  // namespace dlaunch
