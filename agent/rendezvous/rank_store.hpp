#pragma once

#include <optional>

#include "agent/node/quiet_port.hpp"
#include "agent/plan/spec.hpp"
#include "agent/plan/store_keys.hpp"
#include "agent/rendezvous/keyless_clients.hpp"
#include "agent/rendezvous/store_gate.hpp"
#include "rendezvousd/server/server.hpp"
#include "rendezvousd/store/store_service.hpp"

namespace dlaunch {

/// One attempt's store at MASTER_ADDR:MASTER_PORT, empty at first. Under --store rank0 it only holds the
/// port while the other nodes check that they can reach it.
class RankStore {
public:
    /// Shares `daemon_server`, if there is one, when --master-port names its port. Throws a Failure.
    RankStore(EventLoop& loop, const AgentSpec& spec, const std::optional<StoreKeys>& keys, const OpenStore& order,
              Server* daemon_server, const Warn& warn);
    ~RankStore() { free_port(); }
    RankStore(const RankStore&) = delete;
    RankStore& operator=(const RankStore&) = delete;

    [[nodiscard]] const StoreOpened& opened() const { return opened_; }

    [[nodiscard]] const StoreService& service() const { return store_; }
    /// Stops listening. Other jobs of dlaunch still keep off the port.
    void free_port();

private:
    [[nodiscard]] UniqueFd listen(const AgentSpec& spec, const Address& address);
    [[nodiscard]] UniqueFd listen_where_needed(const AgentSpec& spec, bool loopback_only);
    void serve_by_address();
    void serve_by_key(const AttemptKeys& keys);
    void answer_probe(Client client);
    bool admits(const Route& route);

    Warn warn_;
    StoreOpened opened_;
    std::optional<QuietPort> port_claim_;
    std::optional<StoreGate> gate_;
    StoreService store_;
    KeylessClients keyless_clients_;
    std::optional<Server> own_server_;
    Server* server_ = nullptr;
};

}  // namespace dlaunch
