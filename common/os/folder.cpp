#include "common/os/folder.hpp"

#include <dirent.h>
#include <ftw.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <memory>

namespace dlaunch {

std::vector<std::string> list_folder(const std::string& path) {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, int (*)(DIR*)> folder{::opendir(path.c_str()), ::closedir};
    while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
        const std::string_view name{entry->d_name};
        if (name != "." && name != "..") names.emplace_back(name);
    }
    std::ranges::sort(names);
    return names;
}

std::string read_link(const std::string& path) {
    std::array<char, PATH_MAX> target{};
    return ::readlink(path.c_str(), target.data(), target.size() - 1) < 0 ? "" : target.data();
}

bool make_folders(const std::string& path) {
    if (::mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return true;
    const std::size_t slash = path.rfind('/');
    if (errno != ENOENT || slash == std::string::npos || !make_folders(path.substr(0, slash))) return false;
    return ::mkdir(path.c_str(), 0777) == 0 || errno == EEXIST;
}

void remove_tree(const std::string& path) {
    if (::rmdir(path.c_str()) == 0 || errno == ENOENT) return;
    const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) {
        static_cast<void>(std::remove(entry));
        return 0;
    };
    ::nftw(path.c_str(), remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

}  // namespace dlaunch
