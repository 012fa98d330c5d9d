#pragma once

#include <filesystem>
#include <optional>

#include "common/net/address.hpp"
#include "common/net/blocking_link.hpp"
#include "common/net/key.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// --daemon and --secret-file, as given.
struct DaemonFlags {
    std::string daemon;
    std::filesystem::path secret_file;
};

/// A standing daemon, or several that take over from each other, and the key for it.
class DaemonAddress {
public:
    /// The daemon that the flags name, or else their variables. Empty if neither names one. Throws a Failure.
    [[nodiscard]] static std::optional<DaemonAddress> find(const DaemonFlags& flags, const Environment& environment);

    /// Throws a LinkError. A link to the leader of several daemons counts as broken once another one leads.
    [[nodiscard]] BlockingLink connect(Service service, TimePoint deadline) const;
    [[nodiscard]] bool fails_over() const { return daemons_.size() > 1; }
    /// What messages call it: "rendezvousd at head:29400".
    [[nodiscard]] std::string name() const;

    /// The user's name that the key holds.
    [[nodiscard]] const std::string& user() const { return user_; }

private:
    /// Calls the daemons until one answers or each has failed.
    [[nodiscard]] SocketAddress find_leader(TimePoint deadline) const;
    /// Like `becomes_ready`, but calls the other daemons meanwhile, and throws a LinkError if one of them answers.
    [[nodiscard]] bool wait_for_leader(const SocketAddress& leader, int socket, short events, TimePoint deadline) const;

    std::string user_;
    std::vector<Endpoint> daemons_;
    std::optional<Key> key_;
};

}  // namespace dlaunch
