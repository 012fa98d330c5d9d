#pragma once

// The keys of --store-tls, and how they go together with the variables that a user may set for PyTorch.

#include <string>
#include <vector>

#include "common/os/environment.hpp"

namespace dlaunch {

/// What the user's TORCH_TCPSTORE_TLS_* variables ask for.
enum class OwnTls {
    none,
    /// Only that there be TLS.
    demand,
    key,
    certificates,
};

[[nodiscard]] OwnTls find_own_tls(const Environment& environment);
/// With the NAME=VALUE of --env laid over the environment.
[[nodiscard]] OwnTls find_own_tls(const std::vector<std::string>& extra, const Environment& environment);

/// The keys of one attempt's store, as TLS takes them.
struct AttemptKeys {
    std::string torch;
    std::string native;
};

/// What all agents of a job with --store-tls have in common. No key that comes of it crosses the network.
class StoreKeys {
public:
    /// Takes the user's own setting if there is one, and else `job_secret`. Blocks, and throws a Failure.
    StoreKeys(const std::string& job_secret, bool hosted_store, const Environment& environment);

    /// For a Join.
    [[nodiscard]] const std::string& id() const { return id_; }
    /// `token` is the attempt's, so that a key which a rank has logged is of no use afterwards.
    [[nodiscard]] AttemptKeys of_attempt(const std::string& token) const;
    /// What gives a rank those keys.
    [[nodiscard]] Environment rank_variables(const std::string& token, bool hosted_store) const;

private:
    OwnTls own_;
    std::string secret_;
    std::string id_;
};

/// PyTorch refuses an empty TORCH_TCPSTORE_TLS_* variable beside one that is set.
void drop_empty_tls_variables(Environment& environment);

}  // namespace dlaunch
