#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/os/descriptor.hpp"

namespace dlaunch {

/// A Python that has loaded dlaunch's hook. python/dlaunch/hook/_dlaunch_hook.py describes their exchange.
/// Every method may block, for as long as the scratch folder's disk likes.
class HookedProcess {
public:
    /// The hook's thread, which only processes that use PyTorch have.
    enum class Thread { none, of_rank, of_worker };

    /// Nothing if the process has no hook.
    [[nodiscard]] static std::optional<HookedProcess> find(pid_t pid);

    /// Drops earlier answers, and has the thread answer this. False if it cannot.
    [[nodiscard]] bool ask(std::string_view question) const;
    /// Drops earlier answers, and has faulthandler write the stack. False if it cannot, or might disturb the program.
    [[nodiscard]] bool interrupt() const;
    /// What has been written since.
    [[nodiscard]] std::string read() const;

    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] Thread thread() const { return thread_; }

private:
    HookedProcess(pid_t pid, UniqueFd file);
    [[nodiscard]] bool send(int signal, std::string_view text) const;

    pid_t pid_;
    UniqueFd file_;
    Thread thread_ = Thread::none;
    /// Where signals go: the hook's thread if there is one, so that none of the program's calls is interrupted.
    pid_t receiver_;
};

}  // namespace dlaunch
