#include "rendezvousd/server/users.hpp"

#include "common/failure.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {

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
    Admission admission{client.link.get(), {}, client.identity, client.route.within_host()};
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

    ++counts_[admission.user.name];
    const auto place = admissions_.insert(admissions_.end(), admission);
    client.link->attach(std::shared_ptr<void>{nullptr, [this, place](void*) {
                                                  --counts_[place->user.name];
                                                  admissions_.erase(place);
                                              }});
    return admission.user;
}

}  // namespace dlaunch
