#include "agent/process/keeper.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "agent/process/children.hpp"
#include "agent/process/keeper_session.hpp"
#include "agent/process/signal_timer.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/readiness.hpp"
#include "common/os/signals.hpp"
#include "common/os/thread.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// For a keeper that has been killed, and for the removal of the scratch folder. Only a hung mount takes this long.
constexpr Duration cleanup_timeout = 5s;

}  // namespace

struct Keeper::Process {
    void end(Ending ending) const;
    [[nodiscard]] bool belongs_to_job(pid_t child) const;

    /// Children that the process had before it became dlaunch, as after `tensorboard & exec dlaunch`.
    std::vector<pid_t> inherited_children = ChildList{}.read();
    ScratchFolder scratch_folder;
    ClaimSlot claim_slot;
    pid_t pid = 0;
    UniqueFd commands;
    std::once_flag ended;
};

Keeper::Keeper() {
    become_subreaper();
    // Blocked in all later threads too, so that the wait for the keeper cannot miss it.
    block_signals({SIGCHLD});
    const std::uint64_t rank_descriptor_limit = raise_descriptor_limit();
    auto [commands, keeper_commands] = make_socket_pair();
    auto [reports, keeper_reports] = make_socket_pair();
    process_ = std::make_shared<Process>();

    const pid_t agent = ::getpid();
    const auto keep = scheduler_goes_by_session(current_environment()) ? keep_in_job_session : keep_in_own_session;
    process_->pid = ::fork();
    if (process_->pid == 0) {
        commands.reset();
        reports.reset();
        // The commands stay open to the last, since the agent takes their closing for this process's exit.
        const int code = run_reporting_failure("dlaunch", [&, in = keeper_commands.get(), out = &keeper_reports] {
            keep({agent, in, std::move(*out), rank_descriptor_limit});
            SignalTimer give_up{SIGKILL};
            give_up.at(Clock::now() + cleanup_timeout);
            process_->scratch_folder.remove();
            return 0;
        });
        ::_exit(code);
    }
    if (process_->pid < 0) throw_errno("start a process on {} (see `ulimit -u`)", this_host());
    process_->claim_slot.share_with(process_->pid);
    process_->commands = std::move(commands);
    reports_ = std::move(reports);
}

Keeper::~Keeper() { ender(Ending::orderly)(); }

const ScratchFolder& Keeper::scratch_folder() const { return process_->scratch_folder; }

const ClaimSlot& Keeper::claim_slot() const { return process_->claim_slot; }

void Keeper::wake() const { ::kill(process_->pid, SIGCONT); }

int Keeper::commands() const { return process_->commands.get(); }

std::function<void()> Keeper::ender(Ending ending) const {
    return [process = process_, ending] {
        std::call_once(process->ended, [&] { process->end(ending); });
        process->claim_slot.withdraw();
    };
}

void Keeper::Process::end(Ending ending) const {
    // A call that is stuck on the folder's disk may hold a lock there, behind which the keeper could not even be
    // killed.
    const bool is_folder_in_use = !scratch_folder.retire();
    ::kill(pid, ending == Ending::killed || is_folder_in_use ? SIGKILL : SIGCONT);
    // The keeper answers the end of its commands by exiting, which closes its side.
    ::shutdown(commands.get(), SHUT_WR);
    if (!becomes_ready(commands.get(), POLLIN, Clock::now() + 12s)) ::kill(pid, SIGKILL);

    const bool is_dying = becomes_ready(commands.get(), POLLIN, Clock::now() + cleanup_timeout);
    int status = 0;
    if (::waitpid(pid, &status, is_dying ? 0 : WNOHANG) == pid && status == 0) return;
    kill_descendants([this](pid_t child) { return belongs_to_job(child); });
    run_within(cleanup_timeout, [folder = scratch_folder] { folder.remove(); });
}

bool Keeper::Process::belongs_to_job(pid_t child) const {
    // Unrelated processes can be adopted only from inherited children, or by a container's first process.
    if (inherited_children.empty() && ::getpid() != 1) return true;
    if (std::ranges::count(inherited_children, child) > 0) return false;
    // The folder's name is in the ranks' variables.
    return ::getsid(child) == pid || contains(read_file(fmt::format("/proc/{}/environ", child)).value_or(""),
                                              fmt::format("/{}/", scratch_folder.name()));
}

}  // namespace dlaunch
