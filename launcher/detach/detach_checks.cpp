#include "launcher/detach/detach_checks.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/evidence/process_status.hpp"
#include "common/failure.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

constexpr Duration logind_timeout = 2s;

/// Whether this process belongs to a login whose end makes systemd-logind kill it.
bool is_killed_at_logout(const Environment& environment) {
    // systemd-run --user moves a process out of the login, and leaves it the variable.
    if (!lookup(environment, "XDG_SESSION_ID") || contains(read_file("/proc/self/cgroup").value_or(""), "/user@"))
        return false;
    const auto busctl = find_in_path("busctl", environment);
    return busctl && trim(run_for_output({*busctl, "get-property", "org.freedesktop.login1", "/org/freedesktop/login1",
                                          "org.freedesktop.login1.Manager", "KillUserProcesses"},
                                         environment, logind_timeout)) == "b true";
}

bool has_piped_input() {
    struct stat input{};
    int bytes = 0;
    return ::fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode)) &&
           ::ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

}  // namespace

void refuse_futile_detach(const LaunchContext& context) {
    if (const auto tasks = find_tasks(context)) {
        reject_input(
            "--detach makes no sense in a task of {0} ({1}), since the end of the task would kill the job; leave it "
            "out, or run dlaunch --detach once, without {0}",
            tasks->scheduler->task_command, tasks->evidence);
    }
    if (::getpid() == 1 || is_slurm_step_daemon(::getppid())) {
        reject_input(
            "--detach makes no sense here: the {} ends when this dlaunch does, and would kill the job; leave it out",
            ::getpid() == 1 ? "container" : "Slurm job");
    }
}

std::vector<std::string> detach_warnings(const Environment& environment) {
    std::vector<std::string> warnings;
    constexpr std::string_view advice = "`dlaunchctl logs -f` waits until the job has ended";
    if (lookup(environment, "DLAUNCH_JOB_ID")) {
        warnings.push_back(
            fmt::format("this is a rank of another dlaunch, whose end kills the detached job; {}", advice));
    } else if (const std::string id = scheduler_job(environment); !id.empty()) {
        warnings.push_back(
            fmt::format("the detached job is killed when the script or the shell of the scheduler's job {} ends; {}",
                        printable(id), advice));
    }
    if (is_killed_at_logout(environment)) {
        warnings.push_back(fmt::format(
            "systemd-logind on {} kills what a login leaves behind (KillUserProcesses=yes); to outlive this login, run "
            "`loginctl enable-linger` once, and put `systemd-run --user --scope` before dlaunch",
            this_host()));
    }
    for (const char* name : {"TMPDIR", "XDG_STATE_HOME"}) {
        if (lookup(environment, name).value_or("").starts_with("/run/user/"))
            warnings.push_back(
                fmt::format("{} is in /run/user, which is removed at your last logout; set it elsewhere", name));
    }
    if (has_piped_input()) warnings.emplace_back("a detached job does not read a pipe; give it a file, as in < FILE");
    return warnings;
}

}  // namespace dlaunch
