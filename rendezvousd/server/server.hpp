#pragma once

#include <list>
#include <map>
#include <optional>

#include "common/net/key.hpp"
#include "common/net/link.hpp"
#include "common/net/listener.hpp"
#include "common/net/socket.hpp"
#include "common/protocol/greeting.hpp"
#include "common/warn.hpp"

namespace dlaunch {

/// A native connection that has said hello.
struct Client {
    std::unique_ptr<Link> link;
    Hello hello;
    Route route;
    /// It has proved the server's own key. That of a store does not count.
    bool has_key = false;
    /// Of its key.
    std::string identity;

    /// The new owner must start the link before it returns to the loop.
    [[nodiscard]] std::unique_ptr<Link> welcome(const Welcome& answer = {});
    void refuse(std::string reason);
    /// Refuses the client and returns false, unless it has each of these features.
    [[nodiscard]] bool require(const Features& needs);
};

/// One port for every protocol: a connection's first byte tells PyTorch's from TLS and from the native one.
class Server {
public:
    struct TorchService {
        std::function<bool(const Route&)> admits;
        std::function<void(UniqueFd)> serve;
    };
    /// A store's own TLS, beside the server's. Native clients come to `Service::store` with the identity of their key.
    struct StoreTls {
        std::optional<Key> key;
        std::function<void(UniqueFd, std::unique_ptr<Transport>)> serve_torch;
    };

    using Wrap = std::function<std::unique_ptr<Transport>(int socket, std::unique_ptr<Transport>)>;

    Server(EventLoop& loop, UniqueFd listening, std::optional<Key> key, Warn warn);

    [[nodiscard]] SocketAddress address() const { return address_; }

    /// Takes a new connection, which need not have come through the port.
    void accept(UniqueFd socket, const Route& route);

    /// An empty handler withdraws the offer.
    void offer(Service service, std::function<void(Client)> handler) { services_[service] = std::move(handler); }
    void use_key(std::optional<Key> key) { key_ = std::move(key); }
    /// Nobody's name is known before the greeting, so this limit is for each address.
    void limit_handshakes(int per_address) { handshake_limit_ = per_address; }
    /// Puts a transport of the owner's around that of each native connection, which is null if it is in the clear.
    void wrap_transports(Wrap wrap) { wrap_ = std::move(wrap); }
    void offer_torch(TorchService service) { torch_ = std::move(service); }
    void offer_store_tls(StoreTls tls) { store_tls_ = std::move(tls); }

private:
    /// A connection that has not yet said what it wants.
    struct PendingConnection {
        explicit PendingConnection(EventLoop& loop) : deadline{loop} {}
        UniqueFd socket;
        std::unique_ptr<Transport> transport;
        /// Until the socket passes to a link.
        std::unique_ptr<Watch> watch;
        std::unique_ptr<Link> link;
        Timer deadline;
        Route route;
        std::string preamble;
        /// How much has arrived of a greeting that is longer than any ordinary one.
        std::size_t greeting_bytes = 0;
        enum class Tls { no, behind_its_own, queued, shaking } tls = Tls::no;
    };
    using PendingRef = std::list<PendingConnection>::iterator;

    /// The pending connections from one address.
    struct Source {
        int pending_count = 0;
        /// Those that are queued or shaking. They are few, so that one host cannot take every turn.
        int turns = 0;
        std::list<PendingConnection> behind;
    };

    [[nodiscard]] bool admits_torch(const Route& route) const { return torch_.admits && torch_.admits(route); }
    /// The key that answers a handshake, if there is any.
    [[nodiscard]] const std::optional<Key>& first_key() const { return key_ ? key_ : store_tls_.key; }
    void identify(PendingRef pending);
    void read_preamble(PendingRef pending);
    void give_turns(Source& source);
    void start_handshakes();
    void shake_hands(PendingRef pending);
    void await_hello(PendingRef pending);
    void keep_greeting(PendingRef pending, std::size_t bytes);
    void dispatch(PendingRef pending, std::string_view body);
    void expire(PendingRef pending);
    void forget(PendingRef pending);

    EventLoop& loop_;
    std::optional<Key> key_;
    Warn warn_;
    std::map<Service, std::function<void(Client)>> services_;
    TorchService torch_;
    StoreTls store_tls_;
    Wrap wrap_;
    std::list<PendingConnection> pending_;
    std::list<PendingConnection> handshake_queue_;
    int handshakes_ = 0;
    std::size_t greeting_bytes_ = 0;
    int handshake_limit_ = INT32_MAX;
    std::map<Address, Source> sources_;
    SocketAddress address_;
    std::optional<Listener> listener_;
};

}  // namespace dlaunch
