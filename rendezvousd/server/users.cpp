#include "rendezvousd/server/users.hpp"

#include "common/os/secret_file.hpp"
#include "common/failure.hpp"

namespace dlaunch {

void Users::configure(Access access) {
    access_ = std::move(access);
    std::map<std::string, std::string> before = std::exchange(secrets_by_identity_, {});
    for (const std::string& secret : access_.secrets) {
        secrets_by_identity_[identity_of_secret(secret)] = secret;
        counts_.try_emplace(name_in_secret(secret));
    }
    for (const Pass& pass : passes_) {
        const bool allowed = objection_to(pass).empty();
        const bool replaced =
            allowed && !pass.identity.empty() && before[pass.identity] != secrets_by_identity_.at(pass.identity);
        const bool demoted = pass.user.is_administrator && !access_.administrators.contains(pass.user.name);
        if (!allowed || replaced || demoted) pass.link->stream().sever("its key was revoked");
    }
}

std::string Users::objection_to(const Pass& pass) const {
    if (!pass.identity.empty())
        return secrets_by_identity_.contains(pass.identity) ? "" : " has revoked this key; ask for a new one";
    if (access_.needs_key) return " requires its key; give it with --secret-file, or keep it in ~/.config/dlaunch/key";
    if (access_.insecure || pass.from_this_host) return {};
    return " has no key and serves its own host only; start it with --secret-file, --key-dir or --insecure";
}

std::optional<User> Users::admit(Caller& caller) {
    Pass pass{caller.link.get(), {}, caller.identity, caller.route.within_host()};
    std::string objection = objection_to(pass);
    if (objection.empty() && !pass.identity.empty())
        pass.user.name = name_in_secret(secrets_by_identity_.at(pass.identity));
    pass.user.is_administrator = access_.administrators.contains(pass.user.name);
    if (objection.empty() && counts_[pass.user.name] >= access_.most_connections)
        objection = cat(" has a limit of ", access_.most_connections, " connections for each user, and you are at it");
    if (!objection.empty()) {
        ++refusals_;
        caller.refuse(cat("rendezvousd on ", this_host(), objection));
        return std::nullopt;
    }

    ++counts_[pass.user.name];
    const auto place = passes_.insert(passes_.end(), pass);
    caller.link->attach(std::shared_ptr<void>{nullptr, [this, place](void*) {
                                                  --counts_[place->user.name];
                                                  passes_.erase(place);
                                              }});
    return pass.user;
}

}  // namespace dlaunch
