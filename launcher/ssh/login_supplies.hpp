#pragma once

#include "agent/launch_messages.hpp"
#include "agent/ssh/session_messages.hpp"
#include "common/net/socket.hpp"
#include "launcher/ssh/program_copy.hpp"
#include "launcher/ssh/shared_result.hpp"

namespace dlaunch {

/// What all logins of a job draw on.
class LoginSupplies {
public:
    struct Settings {
        LaunchTicket ticket;
        std::filesystem::path executable;
        /// The names of the folder of --sync; none without that option.
        std::vector<std::string> sync_sources;
        Environment environment;
        int verbosity = 0;
    };

    struct Handlers {
        /// An agent's connection has come through its login.
        std::function<void(UniqueFd, const Route&)> accept;
        std::function<void(const std::string&)> say;
    };

    /// Call it before the loop runs, since it searches PATH. Throws a Failure.
    LoginSupplies(EventLoop& loop, Settings given_settings, Handlers given_handlers);

    [[nodiscard]] bool syncs() const { return !settings.sync_sources.empty(); }
    /// Tells the user where the code runs and what was left alone: once for the job, or with -v for each host.
    void tell_of_sync(const std::string& host, const SyncAnswer& answer);

    const Settings settings;
    const Handlers handlers;
    const std::filesystem::path rsync;
    SharedResult<ProgramCopy> program;
    /// An encoded SyncOffer.
    SharedResult<std::shared_ptr<const std::string>> offer;

private:
    bool told_of_copy_ = false;
    bool told_of_kept_files_ = false;
};

}  // namespace dlaunch
