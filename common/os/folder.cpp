#include "common/os/folder.hpp"

#include <ftw.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace dlaunch {

std::vector<std::string> list_folder(const std::filesystem::path& path) {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry{path, error}; entry != end(entry); entry.increment(error))
        names.push_back(entry->path().filename());
    std::ranges::sort(names);
    return names;
}

std::filesystem::path read_link(const std::filesystem::path& path) {
    std::error_code error;
    std::filesystem::path target = std::filesystem::read_symlink(path, error);
    errno = error.value();
    return target;
}

bool make_folders(const std::filesystem::path& path) {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    errno = error.value();
    return !error;
}

// std::filesystem::remove_all would enter whatever a rank has mounted there, and stop at the first error.
void remove_tree(const std::filesystem::path& path) {
    if (::rmdir(path.c_str()) == 0 || errno == ENOENT) return;
    const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) {
        static_cast<void>(std::remove(entry));
        return 0;
    };
    ::nftw(path.c_str(), remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

}  // namespace dlaunch
