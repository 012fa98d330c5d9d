#include "agent/process/keeper.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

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

std::string make_scratch_folder() {
    // A scheduler may pass on a TMPDIR that exists only where the job was submitted.
    for (const std::string& parent :
         {lookup(current_environment(), "TMPDIR").value_or("/tmp"), std::string{"/tmp"}, std::string{"/dev/shm"}}) {
        std::string path = parent + "/dlaunch-XXXXXX";
        if (path.starts_with('/') && ::mkdtemp(path.data()) != nullptr) return path;
    }
    throw_errno("create a folder in /tmp on {} (set TMPDIR to one that you can write to)", this_host());
}

}  // namespace

Keeper::Keeper() : inherited_children_{list_children()} {
    become_subreaper();
    // Blocked in all later threads too, so that the wait for the keeper cannot miss it.
    block_signals({SIGCHLD});
    const std::uint64_t rank_descriptor_limit = raise_descriptor_limit();
    auto [commands, keeper_commands] = make_socket_pair();
    auto [reports, keeper_reports] = make_socket_pair();
    scratch_folder_ = make_scratch_folder();

    pid_ = ::fork();
    if (pid_ == 0) {
        commands.reset();
        reports.reset();
        const int code = run_reporting_failure("dlaunch", [&, in = &keeper_commands, out = &keeper_reports] {
            run_keeper(std::move(*in), std::move(*out), rank_descriptor_limit);
            remove_tree(scratch_folder_);
            return 0;
        });
        ::_exit(code);
    }
    if (pid_ < 0) {
        const int cause = errno;
        remove_tree(scratch_folder_);
        errno = cause;
        throw_errno("start a process on {} (see `ulimit -u`)", this_host());
    }
    commands_ = std::move(commands);
    reports_ = std::move(reports);
}

// A keeper that has died shows as the end of its reports, so errors here need no handling.
void Keeper::send(const KeeperMessage& message) const { write_all(commands_.get(), encode_keeper(message)); }

void Keeper::send(const KeeperMessage& message, const std::vector<int>& descriptors) const {
    send_with_descriptors(commands_.get(), encode_keeper(message), descriptors);
}

void Keeper::dismiss() {
    if (!commands_) return;
    // The keeper answers the end of its commands by exiting, which closes its side.
    ::shutdown(commands_.get(), SHUT_WR);
    if (!becomes_ready(commands_.get(), POLLIN, Clock::now() + 12s)) ::kill(pid_, SIGKILL);
    commands_.reset();

    int status = 0;
    if (::waitpid(pid_, &status, 0) == pid_ && status == 0) return;
    kill_descendants([this](pid_t child) { return belongs_to_job(child); });
    remove_tree(scratch_folder_);
}

void Keeper::kill() {
    if (commands_) ::kill(pid_, SIGKILL);
    dismiss();
}

bool Keeper::belongs_to_job(pid_t child) const {
    // Strangers can be adopted only from inherited children, or by a container's first process.
    if (inherited_children_.empty() && ::getpid() != 1) return true;
    if (std::ranges::count(inherited_children_, child) > 0) return false;
    const std::string mark = fmt::format("DLAUNCH_HEARTBEAT_FILE={}/", scratch_folder_);
    return ::getsid(child) == pid_ ||
           read_file(fmt::format("/proc/{}/environ", child)).value_or("").find(mark) != std::string::npos;
}

}  // namespace dlaunch
