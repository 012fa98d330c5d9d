#pragma once

#include <optional>
#include <vector>

#include "rendezvousd/daemon.hpp"
#include "rendezvousd/store_service.hpp"

namespace dlaunch {

struct ServiceOptions {
    std::optional<Key> key;
    /// Serve other hosts although there is no key.
    bool insecure = false;
    std::vector<Cidr> torch_clients;
    std::size_t store_capacity = Store::default_capacity;
    Warn warn;
    std::function<void(const std::string& job, const Verdict&)> on_verdict;
};

/// The standing daemon: membership for many jobs, a native store, and a separate store for PyTorch's clients.
class StandingService {
public:
    StandingService(EventLoop& loop, UniqueFd listening, ServiceOptions options);

    [[nodiscard]] SocketAddress address() const { return server_.address(); }

private:
    /// Refuses the caller if it may not come in.
    bool admit(Caller& caller) const;
    [[nodiscard]] bool admits_torch(const Route& route) const;

    ServiceOptions options_;
    Warn warn_;
    Daemon daemon_;
    StoreService native_store_;
    StoreService torch_store_;
    Server server_;
};

}  // namespace dlaunch
