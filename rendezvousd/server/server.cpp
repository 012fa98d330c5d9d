#include "rendezvousd/server/server.hpp"

#include <sys/socket.h>

#include <array>

#include "common/failure.hpp"
#include "common/protocol/store_tls.hpp"
#include "rendezvousd/store/torch_parser.hpp"

namespace dlaunch {
namespace {

constexpr Duration greeting_timeout = 10s;
constexpr unsigned char tls_handshake_record = 0x16;
/// A handshake under way holds several times the memory of a finished one.
constexpr int most_handshakes = 512;
constexpr int most_turns_per_address = 64;
/// Unfinished greetings above the first size may hold the second, from all addresses together.
constexpr std::size_t ordinary_greeting_bytes = 4U << 10U;
constexpr std::size_t most_greeting_bytes = 16U << 20U;

/// If there is none, errno is EAGAIN for a connection that is still open.
std::optional<unsigned char> peek_byte(const UniqueFd& socket) {
    unsigned char first = 0;
    errno = 0;
    return ::recv(socket.get(), &first, 1, MSG_PEEK | MSG_DONTWAIT) > 0 ? std::optional{first} : std::nullopt;
}

}  // namespace

std::unique_ptr<Link> Client::welcome(const Welcome& answer) {
    link->send(encode_own_welcome(answer));
    return std::move(link);
}

void Client::refuse(std::string reason) {
    link->send(encode_greeting(Refusal{std::move(reason)}));
    link->stream().flush();
    link.reset();
}

bool Client::require(const Features& needs) {
    const std::string unmet = describe_unmet_needs(needs, hello.features, route.peer.address.text());
    if (!unmet.empty()) refuse(unmet);
    return unmet.empty();
}

Server::Server(EventLoop& loop, UniqueFd listening, std::optional<Key> key, Warn warn)
    : loop_{loop}, key_{std::move(key)}, warn_{throttled(std::move(warn))}, address_{local_address(listening.get())} {
    accept_once_spoken(listening);  // Every client speaks first, and this saves waking twice for it.
    const auto exhausted = [this](int error) {
        warn_(fmt::format(
            "port {} on {} accepts nobody until a connection closes: {} (the limit is {}); raise `ulimit -Hn`",
            address_.port, this_host(), error_text(error), descriptor_limit()));
    };
    const auto accepted = [this](UniqueFd socket) {
        const Route route = route_of(socket.get());
        accept(std::move(socket), route);
    };
    listener_.emplace(loop, std::move(listening), Listener::Handlers{accepted, exhausted});
}

void Server::accept(UniqueFd socket, const Route& route) {
    // The first byte is nearly always there, and PyTorch's clients need none of the bookkeeping of a pending
    // connection.
    if (const auto first = peek_byte(socket); first && TorchParser::may_start_with(*first)) {
        if (admits_torch(route)) torch_.serve(std::move(socket));
        return;
    }
    int& unfinished = sources_[route.peer.address].pending_count;
    if (unfinished >= handshake_limit_) {
        warn_(fmt::format("dropped {}: that address is at the limit of {} unfinished_handshakes", route.peer.text(),
                          handshake_limit_));
        reset_on_close(socket.get());
        return;
    }
    ++unfinished;
    const auto pending = pending_.emplace(pending_.end(), loop_);
    pending->route = route;
    pending->socket = std::move(socket);
    pending->deadline.after(greeting_timeout, [this, pending] { expire(pending); });
    pending->watch = std::make_unique<Watch>(loop_, pending->socket.get());
    pending->watch->when_readable([this, pending] { identify(pending); });
}

void Server::identify(PendingRef pending) {
    const auto first = peek_byte(pending->socket);
    if (!first && errno == EAGAIN) {
        pending->watch->when_readable([this, pending] { identify(pending); });
        return;
    }
    if (first == static_cast<unsigned char>(plain_preamble.front())) {
        read_preamble(pending);
        return;
    }
    if (first == tls_handshake_record && first_key()) {
        Source& source = sources_.at(pending->route.peer.address);
        pending->tls = PendingConnection::Tls::behind_its_own;
        source.behind.splice(source.behind.end(), pending_, pending);
        give_turns(source);
        start_handshakes();
        return;
    }
    pending->watch.reset();
    if (first == tls_handshake_record) {
        // Anything that is not TLS tells the caller at once that its key is of no use here.
        (void)Transport{pending->socket.get()}.write("dlaunch: this port has no key\n");
    } else if (first && TorchParser::may_start_with(*first) && admits_torch(pending->route)) {
        torch_.serve(std::move(pending->socket));
    }
    forget(pending);
}

void Server::read_preamble(PendingRef pending) {
    std::array<char, plain_preamble.size()> buffer{};
    const Transfer got = Transport{pending->socket.get()}.read(std::span{buffer}.subspan(pending->preamble.size()));
    pending->preamble.append(buffer.data() + pending->preamble.size(), got.bytes);
    if (!got.error.empty() || !plain_preamble.starts_with(pending->preamble)) {
        forget(pending);
    } else if (pending->preamble != plain_preamble) {
        pending->watch->when_readable([this, pending] { read_preamble(pending); });
    } else {
        await_hello(pending);
    }
}

void Server::give_turns(Source& source) {
    for (; source.turns < most_turns_per_address && !source.behind.empty(); ++source.turns) {
        source.behind.front().tls = PendingConnection::Tls::queued;
        handshake_queue_.splice(handshake_queue_.end(), source.behind, source.behind.begin());
    }
}

void Server::start_handshakes() {
    const std::optional<Key>& key = first_key();
    while (key && handshakes_ < most_handshakes && !handshake_queue_.empty()) {
        const auto pending = handshake_queue_.begin();
        pending_.splice(pending_.end(), handshake_queue_, pending);
        pending->tls = PendingConnection::Tls::shaking;
        ++handshakes_;
        pending->transport = key->secure_server(pending->socket.get(), store_tls_.key);
        pending->watch->when_readable([this, pending] { shake_hands(pending); });
    }
}

void Server::shake_hands(PendingRef pending) {
    const Transfer step = pending->transport->shake_hands();
    if (step.status == Transfer::Status::needs_read) {
        pending->watch->when_readable([this, pending] { shake_hands(pending); });
    } else if (step.status == Transfer::Status::needs_write) {
        pending->watch->when_writable([this, pending] { shake_hands(pending); });
    } else if (step.status != Transfer::Status::moved) {
        if (step.status == Transfer::Status::key_refused)
            warn_(fmt::format("{} refused the key of {}{}", this_host(), pending->route.peer.text(), step.error));
        forget(pending);
    } else if (pending->transport->peer_identity() == store_tls::torch_identity) {
        pending->watch.reset();
        if (store_tls_.serve_torch) store_tls_.serve_torch(std::move(pending->socket), std::move(pending->transport));
        forget(pending);
    } else {
        await_hello(pending);
    }
}

void Server::await_hello(PendingRef pending) {
    pending->watch.reset();
    if (wrap_) pending->transport = wrap_(pending->socket.get(), std::move(pending->transport));
    pending->link = std::make_unique<Link>(loop_, std::move(pending->socket), std::move(pending->transport));
    pending->link->start(greeting_frame_limit,
                         {.frame = [this, pending](std::string_view body) { dispatch(pending, body); },
                          .closed = [this, pending](const Transfer&) { forget(pending); },
                          .kept =
                              [this, pending](std::string_view rest) {
                                  if (rest.size() > ordinary_greeting_bytes) keep_greeting(pending, rest.size());
                              }});
}

void Server::keep_greeting(PendingRef pending, std::size_t bytes) {
    greeting_bytes_ += bytes - std::exchange(pending->greeting_bytes, bytes);
    if (greeting_bytes_ <= most_greeting_bytes) return;
    warn_(fmt::format("dropped {}: unfinished greetings are at the limit of {} bytes", pending->route.peer.text(),
                      most_greeting_bytes));
    forget(pending);
}

void Server::dispatch(PendingRef pending, std::string_view body) {
    Client client{std::move(pending->link), {}, pending->route};
    client.identity = client.link->stream().transport().peer_identity();
    client.has_key = !client.identity.empty() && client.identity != store_tls::native_identity;
    client.link->drop_kept_handler();
    forget(pending);
    auto greeting = decode_greeting(body);
    if (!greeting || !std::holds_alternative<Hello>(*greeting)) return;
    client.hello = std::get<Hello>(std::move(*greeting));

    // A later client names its newest version, and falls back to the one in the welcome.
    const auto service = services_.find(client.hello.service);
    if (client.hello.version < protocol_version) {
        client.refuse(
            fmt::format("dlaunch on {} does not speak protocol version {}", this_host(), client.hello.version));
    } else if (service == services_.end() || !service->second) {
        client.refuse(
            fmt::format("this port of {} belongs to another job, or to another part of dlaunch", this_host()));
    } else if (std::string unmet = describe_unmet_needs(client.hello.needs, own_features(), this_host());
               !unmet.empty()) {
        client.refuse(std::move(unmet));
    } else {
        std::function{service->second}(std::move(client));
    }
}

void Server::expire(PendingRef pending) {
    // PyTorch before 2.1 opens a second connection, never speaks on it, and aborts if it closes.
    const bool silent = pending->watch && pending->preamble.empty() && pending->tls == PendingConnection::Tls::no;
    if (!silent || !admits_torch(pending->route)) forget(pending);
}

void Server::forget(PendingRef pending) {
    using enum PendingConnection::Tls;
    const auto entry = sources_.find(pending->route.peer.address);
    Source& source = entry->second;
    const auto tls = pending->tls;
    greeting_bytes_ -= pending->greeting_bytes;
    if (tls == shaking) --handshakes_;
    if (tls == shaking || tls == queued) --source.turns;
    std::list<PendingConnection>& waiting = tls == queued ? handshake_queue_ : source.behind;
    (tls == queued || tls == behind_its_own ? waiting : pending_).erase(pending);
    give_turns(source);
    if (--source.pending_count == 0) sources_.erase(entry);
    start_handshakes();
}

}  // namespace dlaunch
