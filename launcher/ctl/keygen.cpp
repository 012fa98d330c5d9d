#include "launcher/ctl/keygen.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {

std::string run_keygen(const std::string& name, std::filesystem::path output) {
    if (!is_valid_key_name(name))
        reject_input("a key's name is 1 to 32 letters, digits, '_' and, after the first, '.' or '-'; not {}",
                     quote(name));
    if (output.empty()) {
        output = default_secret_file(current_environment());
        if (output.empty()) reject_input("HOME is not set; name the file with --output");
        if (!make_folders(output.parent_path()))
            throw_errno("make the folder of {} on {}", quote(output.native()), this_host());
    }
    const UniqueFd file{::open(output.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
    if (!file && errno == EEXIST)
        reject_input("{} on {} exists; move it aside, or name another file with --output", quote(output.native()),
                     this_host());
    if (!file || write_all(file.get(), make_named_secret(name) + '\n') != 0 || ::fsync(file.get()) != 0) {
        const int cause = errno;
        if (file) ::unlink(output.c_str());
        errno = cause;
        throw_errno("write {} on {}", quote(output.native()), this_host());
    }
    return fmt::format("Wrote {}. The daemon needs a copy in its key_dir, as {}.key, and a reload.\n",
                       printable(output.native(), 4096), name);
}

}  // namespace dlaunch
