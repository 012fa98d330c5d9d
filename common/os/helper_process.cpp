#include "common/os/helper_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/os/readiness.hpp"

namespace dlaunch {

HelperProcess::HelperProcess(const std::function<std::string()>& work, int kept,
                             const std::function<void()>& before_exit) {
    Pipe answer = make_pipe();
    auto control = make_socket_pair();
    pid_ = ::fork();
    if (pid_ < 0) throw_errno("start a process on {}", this_host());
    if (pid_ > 0) {
        answer_ = std::move(answer.read);
        control_ = std::move(control.first);
        return;
    }
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // Signals for the ranks may be sent to our whole process group.
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
    // One that is stuck in a driver must not keep links open, which others watch to see this process die.
    for (const std::string& name : list_folder("/proc/self/fd")) {
        const auto fd = static_cast<int>(parse_integer(name).value_or(0));
        if (fd > STDERR_FILENO && fd != kept && fd != answer.write.get() && fd != control.second.get()) ::close(fd);
    }
    ::_exit(run_reporting_failure("dlaunch", [&] {
        const int error = write_all(answer.write.get(), work());
        answer.write.reset();
        if (before_exit && read_all(control.second.get(), 1)) before_exit();
        return error;
    }));
}

HelperProcess::~HelperProcess() {
    ::shutdown(control_.get(), SHUT_WR);
    if (!answered_ || !becomes_ready(control_.get(), POLLIN, Clock::now() + 5s)) ::kill(pid_, SIGKILL);
    // One that cannot die is left to the system.
    if (becomes_ready(control_.get(), POLLIN, Clock::now() + 1s)) ::waitpid(pid_, nullptr, 0);
}

std::optional<std::string> HelperProcess::await(TimePoint deadline) {
    if (!becomes_ready(answer_.get(), POLLIN, deadline)) return std::nullopt;
    answered_ = true;
    return read_all(answer_.get(), 16U << 20U).value_or("");
}

}  // namespace dlaunch
