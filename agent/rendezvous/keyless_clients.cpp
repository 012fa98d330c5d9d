#include "agent/rendezvous/keyless_clients.hpp"

#include "common/failure.hpp"
#include "common/net/socket.hpp"
#include "common/protocol/store_tls.hpp"
#include "rendezvousd/store/torch_parser.hpp"

namespace dlaunch {

void KeylessClients::refuse(UniqueFd socket) {
    const Address peer = route_of(socket.get()).peer.address;
    if (warned_of_.insert(peer).second) {
        warn_(
            fmt::format("the store on {} refused a client from {} that does not use TLS; if it is a rank, it needs "
                        "PyTorch 2.16 or later and the TORCH_TCPSTORE_TLS_* variable that it was started with",
                        this_host(), peer.text()));
    }
    const auto stream = streams_.emplace(streams_.end(), loop_, std::move(socket));
    const auto data = [this, stream, peer](std::string_view bytes) -> std::size_t {
        answer(stream, peer, bytes);
        return 0;
    };
    stream->start({.data = data, .closed = [this, stream](const Transfer&) { streams_.erase(stream); }});
}

void KeylessClients::answer(StreamRef stream, const Address& peer, std::string_view bytes) {
    constexpr std::size_t validate_and_ping_bytes = 10;
    if (bytes.size() < validate_and_ping_bytes) return;
    TorchParser parser;
    const auto first = parser.next(bytes);
    const auto second = parser.next(bytes);
    if (first && second && second->op == TorchOp::ping) {
        const std::uint32_t reply = answer_to_ping(peer, static_cast<std::uint32_t>(second->number));
        stream->send({reinterpret_cast<const char*>(&reply), sizeof reply});
        stream->flush();
    }
    streams_.erase(stream);
}

std::uint32_t KeylessClients::answer_to_ping(const Address& peer, std::uint32_t nonce) {
    constexpr int refusals = 2;
    constexpr std::size_t most_callers = 1U << 16U;
    if (calls_.size() == most_callers) calls_.clear();
    int& calls = calls_[{peer, nonce}];
    if (calls == refusals) return nonce;
    ++calls;
    return store_tls::torch_refusal;
}

}  // namespace dlaunch
