#pragma once

#include <functional>
#include <memory>
#include <stdexcept>

#include "common/net/address.hpp"
#include "common/net/transport.hpp"
#include "common/os/descriptor.hpp"
#include "common/protocol/greeting.hpp"
#include "common/protocol/store_messages.hpp"

namespace dlaunch {

struct LinkError : std::runtime_error {
    enum class Kind {
        /// The connection could not be made, or has closed.
        broken,
        timed_out,
        /// Somebody answered and said no, so asking again will not help.
        refused,
    };
    LinkError(Kind what_kind, const std::string& why) : std::runtime_error{why}, kind{what_kind} {}
    Kind kind;
};

/// Frames of the native protocol, for a program with no event loop. Every method may throw a LinkError.
class BlockingLink {
public:
    /// Wraps a socket in TLS.
    using Securer = std::function<std::unique_ptr<Transport>(int socket)>;
    /// Stands in for `becomes_ready`, and may throw a LinkError to give the link up.
    using Waiter = std::function<bool(int socket, short events, TimePoint deadline)>;

    /// Connects and greets.
    BlockingLink(const std::string& host, std::uint16_t port, const Hello& hello, const Securer& secure,
                 TimePoint deadline);
    /// The same at one address, with every wait left to `waiter`.
    BlockingLink(const SocketAddress& address, const Hello& hello, const Securer& secure, Waiter waiter,
                 TimePoint deadline);
    /// Takes a non-blocking socket that needs no greeting.
    explicit BlockingLink(UniqueFd socket);

    void send(std::string_view frame, TimePoint deadline);
    /// A frame's body.
    [[nodiscard]] std::string receive(TimePoint deadline);

private:
    void greet(const std::string& host, const Hello& hello, const Securer& secure, TimePoint deadline);
    /// Waits until the transfer can be tried again.
    void recover_from(const Transfer& transfer, TimePoint deadline);

    UniqueFd socket_;
    std::unique_ptr<Transport> transport_;
    std::string unread_;
    Waiter waiter_;
};

[[nodiscard]] StoreReply ask_store(BlockingLink& link, const StoreRequest& request, TimePoint deadline);

}  // namespace dlaunch
