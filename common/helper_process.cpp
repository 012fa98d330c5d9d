#include "common/helper_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/failure.hpp"
#include "common/folder.hpp"
#include "common/socket.hpp"

namespace dlaunch {

HelperProcess::HelperProcess(const std::function<std::string()>& work, int kept) {
    Pipe answer = make_pipe();
    pid_ = ::fork();
    if (pid_ < 0) throw_errno("start a process on ", this_host());
    if (pid_ > 0) {
        answer_ = std::move(answer.read);
        return;
    }
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // One that is stuck in a driver must not keep links open, which others watch to see this process die.
    for (const std::string& name : list_folder("/proc/self/fd")) {
        const auto fd = static_cast<int>(parse_integer(name).value_or(0));
        if (fd > STDERR_FILENO && fd != kept && fd != answer.write.get()) ::close(fd);
    }
    ::_exit(run_reporting_failure("dlaunch", [&] { return write_all(answer.write.get(), work()); }));
}

HelperProcess::~HelperProcess() {
    ::kill(pid_, SIGKILL);
    // The pipe closes as the helper dies. If it cannot, it is left to the system.
    if (answered_ || await(Clock::now() + 1s)) ::waitpid(pid_, nullptr, 0);
}

std::optional<std::string> HelperProcess::await(TimePoint deadline) {
    pollfd ready{answer_.get(), POLLIN, 0};
    if (::poll(&ready, 1, poll_timeout(deadline)) <= 0) return std::nullopt;
    answered_ = true;
    return read_all(answer_.get(), 16U << 20U).value_or("");
}

}  // namespace dlaunch
