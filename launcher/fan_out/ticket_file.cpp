#include "launcher/fan_out/ticket_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

TicketFile::TicketFile(std::string_view content, const Environment& environment, const std::string& working_directory) {
    int error = 0;
    for (const std::string& folder : {lookup(environment, "HOME").value_or(working_directory), working_directory}) {
        path_ = folder + "/.dlaunch-ticket-XXXXXX";
        const UniqueFd file{::mkostemp(path_.data(), O_CLOEXEC)};  // Mode 0600.
        error = file ? write_all(file.get(), content) : errno;
        if (error == 0) return;
        if (file) ::unlink(path_.c_str());
    }
    throw Failure{exit_code::cannot_run, fmt::format("cannot write the job's key to the home or the working directory "
                                                     "on {}: {}; make room, or use --launcher ssh",
                                                     this_host(), error_text(error))};
}

TicketFile::~TicketFile() { ::unlink(path_.c_str()); }

}  // namespace dlaunch
