#include "rendezvousd/service.hpp"

#include <algorithm>

namespace dlaunch {

StandingService::StandingService(EventLoop& loop, UniqueFd listening, ServiceOptions options)
    : options_{std::move(options)},
      warn_{throttled(options_.warn)},
      daemon_{loop, {.on_verdict = options_.on_verdict}},
      native_store_{loop, warn_, options_.store_capacity},
      torch_store_{loop, warn_, options_.store_capacity},
      server_{loop, std::move(listening), options_.key, options_.warn} {
    server_.offer(Service::membership, [this](Caller caller) {
        if (admit(caller)) daemon_.serve(std::move(caller));
    });
    server_.offer(Service::store, [this](Caller caller) {
        if (admit(caller)) native_store_.serve_native(caller.welcome({.standing = true}));
    });
    server_.offer_torch({.admits = [this](const Route& route) { return admits_torch(route); },
                         .serve = [this](UniqueFd socket) { torch_store_.serve_torch(std::move(socket)); }});
}

bool StandingService::admit(Caller& caller) const {
    if (caller.has_key || (!options_.key && (options_.insecure || caller.route.within_host()))) return true;
    caller.refuse(cat("rendezvousd on ", this_host(),
                      options_.key
                          ? " requires its key; give it with --secret-file"
                          : " has no key and serves its own host only; start it with --secret-file or --insecure"));
    return false;
}

bool StandingService::admits_torch(const Route& route) const {
    const Address& peer = route.peer.address;
    if (std::ranges::any_of(options_.torch_clients, [&](const Cidr& network) { return network.contains(peer); })) {
        return true;
    }
    warn_(
        cat("dropped ", route.peer.text(), "; if it is a PyTorch client, allow it with --torch-clients ", peer.text()));
    return false;
}

}  // namespace dlaunch
