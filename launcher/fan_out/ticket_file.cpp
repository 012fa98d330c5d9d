#include "launcher/fan_out/ticket_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/thread.hpp"

namespace dlaunch {

TicketFile::TicketFile(EventLoop& loop, std::string_view content, const Environment& environment,
                       const std::filesystem::path& working_directory)
    : removal_{loop} {
    const std::filesystem::path home = lookup(environment, "HOME").value_or(working_directory);
    int error = 0;
    for (const std::filesystem::path& folder : {home, working_directory}) {
        std::string name = folder / ".dlaunch-ticket-XXXXXX";
        const UniqueFd file{::mkostemp(name.data(), O_CLOEXEC)};  // Mode 0600.
        error = file ? write_all(file.get(), content) : errno;
        path_ = name;
        if (error == 0) return;
        if (file) ::unlink(path_.c_str());
    }
    throw Failure{exit_code::cannot_run, fmt::format("cannot write the job's key to the home or the working directory "
                                                     "on {}: {}; make room, or use --launcher ssh",
                                                     this_host(), error_text(error))};
}

TicketFile::~TicketFile() {
    if (!path_.empty()) run_within(5s, [path = path_] { ::unlink(path.c_str()); });  // Its mount may hang.
}

void TicketFile::remove() {
    if (path_.empty() || removal_.pending()) return;
    removal_.start([path = path_] { ::unlink(path.c_str()); }, [this] { path_.clear(); });
}

}  // namespace dlaunch
