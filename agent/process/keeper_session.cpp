#include "agent/process/keeper_session.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <utility>

#include "agent/process/children.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/exec.hpp"
#include "common/os/readiness.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {
namespace {

void leave_agents_session() {
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGCONT);
}

}  // namespace

void keep_in_own_session(KeeperSetup setup) {
    leave_agents_session();
    run_keeper(std::move(setup));
}

void keep_in_job_session(KeeperSetup setup) {
    become_subreaper();
    const SignalQueue signals{{SIGCHLD, SIGCONT}};
    const pid_t keeper = ::fork();
    if (keeper < 0) throw_errno("start a process on {} (see `ulimit -u`)", this_host());
    if (keeper == 0) {
        leave_group_and_terminal();
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::_exit(run_reporting_failure("dlaunch", [&] {
            run_keeper(std::move(setup));
            return 0;
        }));
    }
    leave_agents_session();
    ::prctl(PR_SET_NAME, "keeper-guard");
    setup.reports.reset();  // Their closing tells the agent of the keeper's death.
    while (::waitpid(keeper, nullptr, WNOHANG) == 0) {
        becomes_ready(signals.fd(), POLLIN, never);
        while (const auto signal = signals.next()) {
            if (signal->number == SIGCONT) ::kill(keeper, SIGCONT);
        }
    }
    kill_descendants([](pid_t) { return true; });
}

}  // namespace dlaunch
