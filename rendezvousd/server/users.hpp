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
    explicit Users(Warn warn) : warn_{std::move(warn)} {}

    /// Limits what the links of one user's agents and dlaunchctl hold, in messages that are unread or have not wholly
    /// arrived. Past it, the links that hold the most are severed.
    void limit_backlogs(std::size_t bytes) { most_backlog_ = bytes; }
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
        /// A store has a budget of its own.
        bool is_store_client = false;
    };
    class LinkAccount;

    /// What one user's links held when each last held much.
    struct Backlogs {
        std::map<Link*, std::size_t> by_link;
        std::size_t bytes = 0;

        void note(Link* link, std::size_t held);
    };

    void note_backlog(const Admission& admission);
    /// Empty if that client may come in.
    [[nodiscard]] std::string objection_to(const Admission& admission) const;

    Warn warn_;
    Access access_;
    std::size_t most_backlog_ = SIZE_MAX;
    std::map<std::string, Backlogs> backlogs_;
    std::map<std::string, std::string> secrets_by_identity_;
    std::list<Admission> admissions_;
    std::map<std::string, std::size_t> counts_;
    std::int64_t refusals_ = 0;
};

}  // namespace dlaunch
