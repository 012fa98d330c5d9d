#pragma once

#include <list>
#include <set>

#include "common/failure.hpp"
#include "rendezvousd/server/daemon.hpp"

namespace dlaunch {

/// Who may come in.
struct Access {
    /// Whether clients must prove a key. If not, everybody is the user with the empty name.
    bool needs_key = false;
    /// The keys that are admitted. One with no name belongs to the user with the empty name.
    std::vector<std::string> secrets;
    /// The reason for each key that is left out. One user's bad file must not keep another's from being revoked.
    std::vector<std::string> refused_keys;
    std::set<std::string> administrators;
    /// Serve other hosts although no key is needed.
    bool insecure = false;
    std::size_t most_connections = 262144;
};

/// Finds the user that a client is, and keeps count of each user's connections.
class Users {
public:
    /// Severs the connections that could not be made now, or would have other rights.
    void configure(Access access);

    /// Refuses the client if it may not come in.
    [[nodiscard]] std::optional<User> admit(Client& client);

    /// Everybody who has a key or has called, with their connections.
    [[nodiscard]] const std::map<std::string, std::size_t>& connections() const { return counts_; }
    [[nodiscard]] std::int64_t refusals() const { return refusals_; }

private:
    struct Admission {
        Link* link = nullptr;
        User user;
        std::string identity;
        bool from_this_host = false;
    };

    /// Empty if that client may come in.
    [[nodiscard]] std::string objection_to(const Admission& admission) const;

    Access access_;
    std::map<std::string, std::string> secrets_by_identity_;
    std::list<Admission> admissions_;
    std::map<std::string, std::size_t> counts_;
    std::int64_t refusals_ = 0;
};

}  // namespace dlaunch
