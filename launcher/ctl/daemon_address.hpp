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

/// A standing daemon, and the key for it.
class DaemonAddress {
public:
    /// The daemon that the flags name, or else their variables. Empty if neither names one. Throws a Failure.
    [[nodiscard]] static std::optional<DaemonAddress> find(const DaemonFlags& flags, const Environment& environment);

    /// Throws a LinkError.
    [[nodiscard]] BlockingLink connect(Service service, TimePoint deadline) const;
    /// What messages call it: "rendezvousd at head:29400".
    [[nodiscard]] std::string name() const;

    /// The user's name that the key holds.
    [[nodiscard]] const std::string& user() const { return user_; }

private:
    std::string user_;
    Endpoint endpoint_;
    std::optional<Key> key_;
};

}  // namespace dlaunch
