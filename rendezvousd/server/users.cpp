#include "rendezvousd/server/users.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {

/// Counts a link among its user's connections, and what it holds among their backlogs.
class Users::LinkAccount final : public Link::Account {
public:
    LinkAccount(Users& users, const Admission& admission)
        : users_{users}, place_{users.admissions_.insert(users.admissions_.end(), admission)} {
        ++users_.counts_[admission.user.name];
    }
    ~LinkAccount() override {
        --users_.counts_[place_->user.name];
        users_.backlogs_[place_->user.name].note(place_->link, 0);
        users_.admissions_.erase(place_);
    }
    LinkAccount(const LinkAccount&) = delete;
    LinkAccount& operator=(const LinkAccount&) = delete;

    void holds_much() override {
        if (!place_->is_store_client) users_.note_backlog(*place_);
    }

private:
    Users& users_;
    std::list<Admission>::iterator place_;
};

void Users::configure(Access access) {
    access_ = std::move(access);
    std::map<std::string, std::string> before = std::exchange(secrets_by_identity_, {});
    for (const std::string& secret : access_.secrets) {
        secrets_by_identity_[identity_of_secret(secret)] = secret;
        counts_.try_emplace(name_in_secret(secret));
    }
    for (const Admission& admission : admissions_) {
        const bool allowed = objection_to(admission).empty();
        const bool replaced = allowed && !admission.identity.empty() &&
                              before[admission.identity] != secrets_by_identity_.at(admission.identity);
        const bool demoted = admission.user.is_administrator && !access_.administrators.contains(admission.user.name);
        if (!allowed || replaced || demoted) admission.link->stream().sever("its key was revoked");
    }
}

std::string Users::objection_to(const Admission& admission) const {
    if (!admission.identity.empty())
        return secrets_by_identity_.contains(admission.identity) ? "" : " has revoked this key; ask for a new one";
    if (access_.needs_key) return " requires its key; give it with --secret-file, or keep it in ~/.config/dlaunch/key";
    if (access_.insecure || admission.from_this_host) return {};
    return " has no key and serves its own host only; start it with --secret-file, --key-dir or --insecure";
}

std::optional<User> Users::admit(Client& client) {
    Admission admission{
        client.link.get(), {}, client.identity, client.route.within_host(), client.hello.service == Service::store};
    std::string objection = objection_to(admission);
    if (objection.empty() && !admission.identity.empty())
        admission.user.name = name_in_secret(secrets_by_identity_.at(admission.identity));
    admission.user.is_administrator = access_.administrators.contains(admission.user.name);
    if (objection.empty() && counts_[admission.user.name] >= access_.most_connections)
        objection =
            fmt::format(" has a limit of {} connections for each user, and you are at it", access_.most_connections);
    if (!objection.empty()) {
        ++refusals_;
        client.refuse(fmt::format("rendezvousd on {}{}", this_host(), objection));
        return std::nullopt;
    }

    client.link->charge_to(std::make_unique<LinkAccount>(*this, admission));
    return admission.user;
}

void Users::Backlogs::note(Link* link, std::size_t held) {
    if (const auto old = by_link.extract(link)) bytes -= old.mapped();
    if (held > 0) by_link.emplace(link, held);
    bytes += held;
}

void Users::note_backlog(const Admission& admission) {
    Backlogs& own = backlogs_[admission.user.name];
    own.note(admission.link, admission.link->held_bytes());
    if (own.bytes <= most_backlog_) return;

    // Much of it may have been read since. Going down to half keeps this recount rare.
    std::vector<std::pair<std::size_t, Link*>> links;
    links.reserve(own.by_link.size());
    for (const auto& [link, bytes] : own.by_link) links.emplace_back(link->held_bytes(), link);
    own = {};
    std::ranges::sort(links);
    for (const auto& [held, link] : links) {
        if (own.bytes + held <= most_backlog_ / 2) {
            own.note(link, held);
            continue;
        }
        warn_(fmt::format("dropped {}: its user's unread and unfinished messages are at the limit on buffers",
                          route_of(link->stream().socket()).peer.text()));
        link->stream().sever("it held too many messages");
    }
}

}  // namespace dlaunch
