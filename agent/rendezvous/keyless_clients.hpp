#pragma once

#include <list>
#include <map>
#include <set>

#include "common/net/address.hpp"
#include "common/net/stream.hpp"
#include "common/warn.hpp"

namespace dlaunch {

/// Turns away PyTorch's clients that come to a store with TLS in the clear, in such a way that they fail soon.
///
/// PyTorch 2.16 understands a refusal of its PING. Older ones call again until their timeout, many minutes later, but
/// fail at once if the connection closes after the PING. So a client that keeps calling has its PING echoed.
class KeylessClients {
public:
    KeylessClients(EventLoop& loop, Warn warn) : loop_{loop}, warn_{std::move(warn)} {}

    void refuse(UniqueFd socket);

private:
    using StreamRef = std::list<Stream>::iterator;

    /// Hangs up, once `bytes` are enough to tell how.
    void answer(StreamRef stream, const Address& peer, std::string_view bytes);
    [[nodiscard]] std::uint32_t answer_to_ping(const Address& peer, std::uint32_t nonce);

    EventLoop& loop_;
    Warn warn_;
    std::list<Stream> streams_;
    /// By address and nonce, which is the caller's process id.
    std::map<std::pair<Address, std::uint32_t>, int> calls_;
    std::set<Address> warned_of_;
};

}  // namespace dlaunch
