#include "agent/process/keeper.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>

#include "agent/process/children.hpp"
#include "agent/process/keeper_main.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/environment.hpp"
#include "common/os/folder.hpp"
#include "common/os/readiness.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {
namespace {

std::filesystem::path make_scratch_folder() {
    // A scheduler may pass on a TMPDIR that exists only where the job was submitted.
    for (const std::string& parent :
         {lookup(current_environment(), "TMPDIR").value_or("/tmp"), std::string{"/tmp"}, std::string{"/dev/shm"}}) {
        std::string path = parent + "/dlaunch-XXXXXX";
        if (path.starts_with('/') && ::mkdtemp(path.data()) != nullptr) return path;
    }
    throw_errno("create a folder in /tmp on {} (set TMPDIR to one that you can write to)", this_host());
}

}  // namespace

struct Keeper::Process {
    void end(Ending ending) const;
    [[nodiscard]] bool belongs_to_job(pid_t child) const;

    /// Children that the process had before it became dlaunch, as after `tensorboard & exec dlaunch`.
    std::vector<pid_t> inherited_children = list_children();
    std::filesystem::path scratch_folder;
    pid_t pid = 0;
    UniqueFd commands;
    std::once_flag ended;
};

Keeper::Keeper() : process_{std::make_shared<Process>()} {
    become_subreaper();
    // Blocked in all later threads too, so that the wait for the keeper cannot miss it.
    block_signals({SIGCHLD});
    const std::uint64_t rank_descriptor_limit = raise_descriptor_limit();
    auto [commands, keeper_commands] = make_socket_pair();
    auto [reports, keeper_reports] = make_socket_pair();
    process_->scratch_folder = make_scratch_folder();

    process_->pid = ::fork();
    if (process_->pid == 0) {
        commands.reset();
        reports.reset();
        const int code = run_reporting_failure("dlaunch", [&, in = &keeper_commands, out = &keeper_reports] {
            run_keeper(std::move(*in), std::move(*out), rank_descriptor_limit);
            remove_tree(process_->scratch_folder);
            return 0;
        });
        ::_exit(code);
    }
    if (process_->pid < 0) {
        const int cause = errno;
        remove_tree(process_->scratch_folder);
        errno = cause;
        throw_errno("start a process on {} (see `ulimit -u`)", this_host());
    }
    process_->commands = std::move(commands);
    reports_ = std::move(reports);
}

Keeper::~Keeper() { ender(Ending::orderly)(); }

const std::filesystem::path& Keeper::scratch_folder() const { return process_->scratch_folder; }

int Keeper::commands() const { return process_->commands.get(); }

std::function<void()> Keeper::ender(Ending ending) const {
    return [process = process_, ending] { std::call_once(process->ended, [&] { process->end(ending); }); };
}

void Keeper::Process::end(Ending ending) const {
    // The keeper answers the end of its commands by exiting, which closes its side.
    ::shutdown(commands.get(), SHUT_WR);
    if (ending == Ending::killed || !becomes_ready(commands.get(), POLLIN, Clock::now() + 12s)) ::kill(pid, SIGKILL);

    int status = 0;
    if (::waitpid(pid, &status, 0) == pid && status == 0) return;
    kill_descendants([this](pid_t child) { return belongs_to_job(child); });
    remove_tree(scratch_folder);
}

bool Keeper::Process::belongs_to_job(pid_t child) const {
    // Unrelated processes can be adopted only from inherited children, or by a container's first process.
    if (inherited_children.empty() && ::getpid() != 1) return true;
    if (std::ranges::count(inherited_children, child) > 0) return false;
    const std::string mark = fmt::format("DLAUNCH_HEARTBEAT_FILE={}/", scratch_folder.native());
    return ::getsid(child) == pid ||
           read_file(fmt::format("/proc/{}/environ", child)).value_or("").find(mark) != std::string::npos;
}

}  // namespace dlaunch
