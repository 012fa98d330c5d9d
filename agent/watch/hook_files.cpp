#include "agent/watch/hook_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "agent/plan/hook_variables.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

void write_hook(const std::filesystem::path& scratch) {
    const std::filesystem::path folder = hook_folder(scratch);
    ::mkdir(folder.c_str(), 0700);
    for (const auto& [name, text] : hook_sources()) {
        const std::filesystem::path path = folder / name;
        if (::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0) continue;
        // Python would report half a file, as a full disk leaves it.
        const std::string unfinished = path.native() + ".new";
        const UniqueFd file{::open(unfinished.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
        if (!file) return;
        if (write_all(file.get(), text) != 0 || std::rename(unfinished.c_str(), path.c_str()) != 0) {
            ::unlink(unfinished.c_str());
            return;
        }
    }
}

}  // namespace dlaunch
