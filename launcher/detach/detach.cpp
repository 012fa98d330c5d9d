#include "launcher/detach/detach.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "agent/rendezvous/control_port.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/folder.hpp"
#include "common/os/signals.hpp"
#include "common/os/thread.hpp"
#include "launcher/detach/detach_checks.hpp"
#include "launcher/detach/detached_console.hpp"
#include "launcher/detach/foreground.hpp"
#include "launcher/detach/kept_logs.hpp"

namespace dlaunch {
namespace {

constexpr Duration last_write_timeout = 5s;

bool is_regular_file(int fd) {
    struct stat status{};
    return ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

/// Only a file can still be read when the terminal has gone. Without one, --stdin-rank chooses who writes to a pty.
void share_out_input(const Options& options, AgentSpec& spec) {
    Detachment& detached = spec.detached.emplace(Detachment{this_host(), spec.stdin_rank.has_value()});
    if (is_regular_file(STDIN_FILENO)) return;
    if (options.stdin_rank_given) detached.terminal_rank = spec.stdin_rank;
    spec.stdin_rank.reset();
}

/// Lets go of all that ssh or a shell's $(...) could wait for. Inherited files stay, since one may hold a lock.
void leave_terminal(UniqueFd errors) {
    ::setsid();
    const UniqueFd null{::open("/dev/null", O_RDWR | O_CLOEXEC)};
    if (!null) throw_errno("open /dev/null");
    if (!is_regular_file(STDIN_FILENO)) ::dup2(null.get(), STDIN_FILENO);
    ::dup2(null.get(), STDOUT_FILENO);
    ::dup2(errors.get(), STDERR_FILENO);
    for (const std::string& name : list_folder("/proc/self/fd")) {
        const auto fd = static_cast<int>(parse_integer(name).value_or(0));
        // All of dlaunch's own close on exec.
        if (fd > STDERR_FILENO && ::fcntl(fd, F_GETFD) == 0 && !is_regular_file(fd)) ::close(fd);
    }
}

/// The fork's work: it runs the job with a log for a console, and leaves the outcome there.
int run_logged(const AgentSpec& spec, const std::filesystem::path& path, int foreground,
               const std::function<int(JobObserver)>& run_job) {
    ignore_signal(SIGPIPE);
    ignore_signal(SIGXFSZ);
    prepare_kept_logs(path.parent_path());
    const LogHeader header{spec.job_id, summarize(spec.program), this_host(), ::getpid(), wall_clock_ms()};
    const JobLogWriter log{path, header};
    write_all(foreground, encode_log_entry(header));

    DetachedConsole* console = nullptr;
    bool has_run = false;
    JobOutcome outcome;
    std::optional<JobHistory> history;
    const auto open_console = [&](EventLoop& loop, JobConsole::ReaderGone reader_gone) {
        auto made = std::make_unique<DetachedConsole>(loop, log, duplicate(foreground), std::move(reader_gone));
        console = made.get();
        return made;
    };
    const auto running = [&] {
        has_run = true;
        console->ranks_run();
    };
    const auto ended = [&](const Verdict& verdict, const Progress& progress, const JobHistory& known) {
        outcome = {.reason = verdict.reason, .progress = progress};
        history = known;
    };
    outcome.exit_code = run_reporting_failure("dlaunch", [&] {
        try {
            return run_job({.running = running, .ended = ended, .open_console = open_console});
        } catch (const std::exception& error) {
            outcome.reason = error.what();
            throw;
        }
    });
    outcome.ended_ms = wall_clock_ms();
    run_within(last_write_timeout, has_run ? log.storing(outcome) : [path] { ::unlink(path.c_str()); });
    if (has_run && history) run_within(last_write_timeout, log.appending(*history));
    return outcome.exit_code;
}

}  // namespace

int detach(const Options& options, AgentSpec& spec, const Environment& environment,
           const std::function<int(JobObserver)>& run_job) {
    const std::filesystem::path log = name_new_log(environment);
    for (const std::string& warning : detach_warnings(environment)) {
        if (spec.verbosity >= 0) Log{"dlaunch"}.warn(warning);
    }
    share_out_input(options, spec);

    auto [link, launchers_link] = make_socket_pair();
    Pipe errors = make_pipe();
    default_signal(SIGCHLD);  // If it came ignored, the kernel would discard the exit code.
    const pid_t pid = ::fork();
    if (pid < 0) throw_errno("start a process on {} (see `ulimit -u`)", this_host());
    if (pid > 0) {
        launchers_link.reset();
        errors.write.reset();
        return wait_in_foreground({pid, std::move(link), std::move(errors.read), log}, spec);
    }

    link.reset();
    errors.read.reset();
    const int foreground = launchers_link.get();
    const int code = run_reporting_failure("dlaunch", [&] {
        leave_terminal(std::move(errors.write));
        return run_logged(spec, log, foreground, run_job);
    });
    ::shutdown(foreground, SHUT_WR);  // A keeper that is stuck would hold it open.
    return code;
}

}  // namespace dlaunch
