#pragma once

#include "agent/ssh/tunnel.hpp"
#include "launcher/ssh/login_supplies.hpp"
#include "launcher/ssh/rsync.hpp"

namespace dlaunch {

/// The launcher's end of the standard input and output of an ssh session that starts an agent.
///
/// A host that has dlaunch finds its ticket waiting, and says nothing. Any other asks for what it needs: dlaunch
/// itself, the code, or a tunnel to the launcher's port.
class Login {
public:
    /// Which dlaunch the host runs: its own at the launcher's path if it has one, or a copy in any case.
    enum class Program { resident, copy };

    struct Target {
        std::string host;
        Program program = Program::resident;
        /// ssh, with its options and the host, and its variables.
        ChildProcess::Options ssh;
    };

    struct Handlers {
        /// Text that is not addressed to the launcher, and may explain a failure.
        std::function<void(std::string_view)> printed;
        /// The agent cannot be started. `words` are those of the program to blame, if there is one. It is called at
        /// most once, and never inside a call to the login.
        std::function<void(const std::string& why, const std::string& words)> failed;
    };

    /// Throws a Failure.
    Login(EventLoop& loop, LoginSupplies& supplies, Target target, UniqueFd session, Handlers handlers);

    /// The command for ssh to run. sh, csh and fish all understand it.
    [[nodiscard]] static std::string remote_command(const LoginSupplies& supplies, int node, Program program);

    void child_died();
    /// Passes on what is left to read, once ssh has exited.
    void read_rest();

    /// What the login is busy with, for the roll call. Empty while it only waits for the host.
    [[nodiscard]] std::string activity() const;
    [[nodiscard]] bool carries_tunnel() const { return tunnel_.has_value(); }
    /// For an ssh that has exited without an agent: whether the host's own dlaunch may be to blame, as one is that is
    /// broken, or too old for the job.
    [[nodiscard]] bool may_do_better_with_copy(int ssh_exit_code) const;

private:
    enum class State {
        /// The host has not asked for anything.
        unheard,
        /// It has been silent for so long that its input was closed.
        timed_out,
        conversing,
        failed,
    };

    /// Returns how many bytes it has used.
    std::size_t read(std::string_view bytes);
    /// The host has asked for something. Returns false if it is too late to answer.
    bool heard();
    void obey(std::string_view word);
    void receive(std::string_view body);

    void open_channel(const ChannelOpened& request);
    void send_files(const SyncAnswer& answer);
    void report_progress();
    void send_ticket();
    void send(const SessionMessage& message) { session_.send(encode_session(message)); }
    void fail(const std::string& why, const std::string& words = {});

    EventLoop& loop_;
    LoginSupplies& supplies_;
    Target target_;
    Handlers handlers_;
    Stream session_;
    State state_ = State::unheard;
    std::string activity_;
    /// Set once the host has shown that it does not share the launcher's folders.
    std::optional<Relocation> relocation_;
    std::optional<Rsync> rsync_;
    std::optional<Tunnel> tunnel_;
    /// For the wait for the host's first word, for rsync's progress, and for telling of a failure.
    Timer timer_;
    Lifetime lifetime_;
};

}  // namespace dlaunch
