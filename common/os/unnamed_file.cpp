#include "common/os/unnamed_file.hpp"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "common/failure.hpp"
#include "common/os/folder.hpp"

namespace dlaunch {

UniqueFd make_unnamed_file() {
    // glibc has no function for it before 2.27.
    UniqueFd file{static_cast<int>(::syscall(SYS_memfd_create, "dlaunch", MFD_CLOEXEC))};
    if (!file && errno == ENOSYS) {
        std::string path = "/tmp/dlaunch-XXXXXX";
        file.reset(::mkostemp(path.data(), O_CLOEXEC));
        if (file) ::unlink(path.c_str());
    }
    if (!file) throw_errno("make a temporary file on {}", this_host());
    return file;
}

bool links_to_unnamed_file(const std::filesystem::path& link) {
    const std::string target = read_link(link).native();
    return target == "/memfd:dlaunch (deleted)" ||
           (target.starts_with("/tmp/dlaunch-") && target.ends_with(" (deleted)") &&
            target.size() == std::string_view{"/tmp/dlaunch-XXXXXX (deleted)"}.size());
}

}  // namespace dlaunch
