#include "launcher/ssh/program_copy.hpp"

#include <sys/utsname.h>

#include "agent/ssh/session_messages.hpp"
#include "common/failure.hpp"
#include "common/net/key.hpp"
#include "common/os/descriptor.hpp"
#include "launcher/schedulers/starter.hpp"

namespace dlaunch {

ProgramCopy read_program_copy(const std::filesystem::path& executable) {
    auto bytes = read_file(executable, SIZE_MAX);
    if (!bytes) throw_errno("read {} on {}, to send it", quote(executable.native()), this_host());
    utsname system{};
    ::uname(&system);
    // The braces make sh read all of the script before it runs any, so that what follows on its input is data.
    std::string script =
        fmt::format("{{\nmarker={} hash={} size={} system={}\n{}\n}}\n", shell_quote(std::string{session_marker}),
                    sha256_hex(*bytes), bytes->size(),
                    shell_quote(fmt::format("{} {}", system.sysname, system.machine)), install_script());
    return {std::make_shared<const std::string>(std::move(*bytes)), std::move(script)};
}

}  // namespace dlaunch
