#include "agent/rendezvous/rank_store.hpp"

#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "common/protocol/store_tls.hpp"

namespace dlaunch {

RankStore::RankStore(EventLoop& loop, const AgentSpec& spec, const std::optional<StoreKeys>& keys,
                     const OpenStore& order, Server* daemon_server, const Warn& warn)
    : warn_{throttled(warn)},
      opened_{.attempt = order.attempt, .token = random_hex(16), .world_id = random_hex(12)},
      store_{loop, warn_},
      keyless_clients_{loop, warn_} {
    if (daemon_server != nullptr && spec.hosted_store && spec.master_port == daemon_server->address().port) {
        server_ = daemon_server;
        opened_.loopback = Address::loopback().text();
    } else {
        server_ = &own_server_.emplace(loop, listen_where_needed(spec, order.loopback_only), std::nullopt, warn);
    }
    opened_.port = server_->address().port;
    gate_.emplace(server_->address(), spec.store_allow);

    server_->offer(Service::probe, [this](Client client) { answer_probe(std::move(client)); });
    if (!spec.hosted_store) return;
    if (keys) {
        serve_by_key(keys->of_attempt(opened_.token));
    } else {
        serve_by_address();
    }
}

void RankStore::serve_by_address() {
    server_->offer_torch({.admits = [this](const Route& route) { return admits(route); },
                          .serve = [this](UniqueFd socket) { store_.serve_torch(std::move(socket)); }});
    server_->offer(Service::store, [this](Client client) {
        if (admits(client.route)) {
            store_.serve_native(client.welcome());
        } else {
            client.refuse("this store admits only its job's user and nodes; see --store-allow");
        }
    });
}

void RankStore::serve_by_key(const AttemptKeys& keys) {
    const Key key = Key::raw(store_tls::native_identity, keys.native);
    key.admit_raw(store_tls::torch_identity, keys.torch);
    key.prepare();
    server_->offer_store_tls({key, [this](UniqueFd socket, std::unique_ptr<Transport> transport) {
                                  store_.serve_torch(std::move(socket), std::move(transport));
                              }});
    // Only a client that may be a rank is worth an explanation.
    server_->offer_torch({.admits = [this](const Route& route) { return gate_ && gate_->objection_to(route).empty(); },
                          .serve = [this](UniqueFd socket) { keyless_clients_.refuse(std::move(socket)); }});
    server_->offer(Service::store, [this](Client client) {
        if (client.identity == store_tls::native_identity) {
            store_.serve_native(client.welcome());
        } else {
            client.refuse(fmt::format(
                "this store takes only clients with its job's key (--store-tls); a rank needs the {} that it was "
                "started with, and a libdlaunch or dlaunchctl later than 0.1.0",
                store_tls::native_key_variable));
        }
    });
}

void RankStore::free_port() {
    if (server_ == nullptr) return;
    server_->offer(Service::probe, nullptr);
    server_->offer(Service::store, nullptr);
    server_->offer_torch({});
    server_->offer_store_tls({});
    server_ = nullptr;
    own_server_.reset();
}

UniqueFd RankStore::listen_where_needed(const AgentSpec& spec, bool loopback_only) {
    opened_.loopback = names_loopback(spec.master_name) ? spec.master_name : Address::loopback().text();
    const Address loopback = Address::parse(opened_.loopback).value_or(Address::loopback());
    // Clients that --store-allow lets in are on other hosts.
    UniqueFd socket = listen(spec, loopback_only && spec.store_allow.empty() ? loopback : Address{});
    if (!socket && errno == EADDRNOTAVAIL) {
        opened_.loopback = "::1";
        socket = listen(spec, Address::parse(opened_.loopback).value_or(loopback));
    }
    if (socket) return socket;
    if (!spec.master_port) throw_errno("open a port for the store on {}", this_host());
    throw_errno("use port {} on {} (choose another --master-port, or leave it out)", *spec.master_port, this_host());
}

UniqueFd RankStore::listen(const AgentSpec& spec, const Address& address) {
    if (spec.master_port || spec.hosted_store) return listen_on({address, spec.master_port.value_or(0)});
    port_claim_ = claim_quiet_port();
    return port_claim_ ? listen_on({address, port_claim_->number}) : UniqueFd{};
}

void RankStore::answer_probe(Client client) {
    if (client.hello.job != opened_.token) {
        client.refuse("this address leads to another job's store");
        return;
    }
    if (gate_) gate_->add_node(client.route.peer.address, client.hello.addresses);
    const auto link = client.welcome();
    link->stream().flush();
    // TIME_WAIT on this side would keep a program that does not set SO_REUSEADDR from taking the port.
    reset_on_close(link->stream().socket());
}

bool RankStore::admits(const Route& route) {
    const std::string objection = gate_ ? gate_->objection_to(route) : "the store is not open";
    if (objection.empty()) return true;
    warn_(fmt::format("the store on {} refused the client at {}: {}; if it is yours, add --store-allow {}", this_host(),
                      route.peer.text(), objection, route.peer.address.text()));
    return false;
}

}  // namespace dlaunch
