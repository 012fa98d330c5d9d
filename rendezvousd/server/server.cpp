#include "rendezvousd/server/server.hpp"

#include <sys/socket.h>

#include <array>

#include "common/failure.hpp"
#include "rendezvousd/store/torch_parser.hpp"

namespace dlaunch {
namespace {

constexpr Duration greeting_timeout = 10s;
constexpr unsigned char tls_handshake_record = 0x16;
/// A handshake under way holds several times the memory of a finished one.
constexpr int most_handshakes = 512;
constexpr int most_turns_per_address = 64;

/// If there is none, errno is EAGAIN for a connection that is still open.
std::optional<unsigned char> peek_byte(const UniqueFd& socket) {
    unsigned char first = 0;
    errno = 0;
    return ::recv(socket.get(), &first, 1, MSG_PEEK) > 0 ? std::optional{first} : std::nullopt;
}

}  // namespace

std::unique_ptr<Link> Caller::welcome(const Welcome& answer) {
    link->send(encode_greeting(answer));
    return std::move(link);
}

void Caller::refuse(std::string reason) {
    link->send(encode_greeting(Refusal{std::move(reason)}));
    link->stream().flush();
    link.reset();
}

Server::Server(EventLoop& loop, UniqueFd listening, std::optional<Key> key, Warn warn)
    : loop_{loop},
      key_{std::move(key)},
      warn_{throttled(std::move(warn))},
      listener_{loop, std::move(listening), warn_, [this](UniqueFd socket) { accept(std::move(socket)); }} {}

void Server::accept(UniqueFd socket) {
    const Route route = route_of(socket.get());
    // The first byte is nearly always there, and PyTorch's clients need none of a stranger's bookkeeping.
    if (const auto first = peek_byte(socket); first && TorchParser::may_start_with(*first)) {
        if (admits_torch(route)) torch_.serve(std::move(socket));
        return;
    }
    int& unfinished = sources_[route.peer.address].strangers;
    if (unfinished >= handshake_limit_) {
        warn_(cat("dropped ", route.peer.text(), ": that address is at the limit of ", handshake_limit_,
                  " unfinished_handshakes"));
        reset_on_close(socket.get());
        return;
    }
    ++unfinished;
    const auto stranger = strangers_.emplace(strangers_.end(), loop_);
    stranger->route = route;
    stranger->socket = std::move(socket);
    stranger->deadline.after(greeting_timeout, [this, stranger] { expire(stranger); });
    stranger->first_byte = std::make_unique<Watch>(loop_, stranger->socket.get());
    stranger->first_byte->when_readable([this, stranger] { identify(stranger); });
}

void Server::identify(StrangerRef stranger) {
    const auto first = peek_byte(stranger->socket);
    if (!first && errno == EAGAIN) {
        stranger->first_byte->when_readable([this, stranger] { identify(stranger); });
        return;
    }
    if (first == static_cast<unsigned char>(plain_preamble.front())) {
        read_preamble(stranger);
        return;
    }
    stranger->first_byte.reset();
    if (first == tls_handshake_record && key_) {
        Source& source = sources_.at(stranger->route.peer.address);
        stranger->tls = Stranger::Tls::behind_its_own;
        source.behind.splice(source.behind.end(), strangers_, stranger);
        give_turns(source);
        start_handshakes();
        return;
    }
    if (first == tls_handshake_record) {
        // Anything that is not TLS tells the caller at once that its key is of no use here.
        (void)Transport{stranger->socket.get()}.write("dlaunch: this port has no key\n");
    } else if (first && TorchParser::may_start_with(*first) && admits_torch(stranger->route)) {
        torch_.serve(std::move(stranger->socket));
    }
    forget(stranger);
}

void Server::read_preamble(StrangerRef stranger) {
    std::array<char, plain_preamble.size()> buffer{};
    const Transfer got = Transport{stranger->socket.get()}.read(std::span{buffer}.subspan(stranger->preamble.size()));
    stranger->preamble.append(buffer.data() + stranger->preamble.size(), got.bytes);
    if (!got.error.empty() || !plain_preamble.starts_with(stranger->preamble)) {
        forget(stranger);
    } else if (stranger->preamble != plain_preamble) {
        stranger->first_byte->when_readable([this, stranger] { read_preamble(stranger); });
    } else {
        stranger->first_byte.reset();
        await_hello(stranger, nullptr);
    }
}

void Server::give_turns(Source& source) {
    for (; source.turns < most_turns_per_address && !source.behind.empty(); ++source.turns) {
        source.behind.front().tls = Stranger::Tls::queued;
        handshake_queue_.splice(handshake_queue_.end(), source.behind, source.behind.begin());
    }
}

void Server::start_handshakes() {
    while (key_ && handshakes_ < most_handshakes && !handshake_queue_.empty()) {
        const auto stranger = handshake_queue_.begin();
        strangers_.splice(strangers_.end(), handshake_queue_, stranger);
        stranger->tls = Stranger::Tls::shaking;
        ++handshakes_;
        await_hello(stranger, key_->secure_server(stranger->socket.get()));
    }
}

void Server::await_hello(StrangerRef stranger, std::unique_ptr<Transport> transport) {
    stranger->link = std::make_unique<Link>(loop_, std::move(stranger->socket), std::move(transport));
    stranger->link->start(greeting_frame_limit,
                          {.frame = [this, stranger](std::string_view body) { dispatch(stranger, body); },
                           .closed =
                               [this, stranger](const Transfer& why) {
                                   if (why.status == Transfer::Status::key_refused)
                                       warn_(cat(this_host(), " refused the key of ", stranger->route.peer.text()));
                                   forget(stranger);
                               }});
}

void Server::dispatch(StrangerRef stranger, std::string_view body) {
    Caller caller{std::move(stranger->link), {}, stranger->route, stranger->tls != Stranger::Tls::no};
    caller.identity = caller.link->stream().transport().peer_identity();
    forget(stranger);
    auto greeting = decode_greeting(body);
    if (!greeting || !std::holds_alternative<Hello>(*greeting)) return;
    caller.hello = std::get<Hello>(std::move(*greeting));

    // A later client names its newest version, and falls back to the one in the welcome.
    const auto service = services_.find(caller.hello.service);
    if (caller.hello.version < protocol_version) {
        caller.refuse(cat("dlaunch on ", this_host(), " does not speak protocol version ", caller.hello.version));
    } else if (service == services_.end() || !service->second) {
        caller.refuse(cat("this port of ", this_host(), " belongs to another job, or to another part of dlaunch"));
    } else {
        std::function{service->second}(std::move(caller));
    }
}

void Server::expire(StrangerRef stranger) {
    // PyTorch before 2.1 opens a second connection, never speaks on it, and aborts if it closes.
    const bool silent = stranger->first_byte && stranger->preamble.empty();
    if (!silent || !admits_torch(stranger->route)) forget(stranger);
}

void Server::forget(StrangerRef stranger) {
    using enum Stranger::Tls;
    const auto entry = sources_.find(stranger->route.peer.address);
    Source& source = entry->second;
    const auto tls = stranger->tls;
    if (tls == shaking) --handshakes_;
    if (tls == shaking || tls == queued) --source.turns;
    std::list<Stranger>& waiting = tls == queued ? handshake_queue_ : source.behind;
    (tls == queued || tls == behind_its_own ? waiting : strangers_).erase(stranger);
    give_turns(source);
    if (--source.strangers == 0) sources_.erase(entry);
    start_handshakes();
}

}  // namespace dlaunch
