#pragma once

#include <span>
#include <string>
#include <string_view>

namespace dlaunch {

/// The one cipher suite of every TLS link.
inline constexpr const char* tls_cipher_suite = "TLS_AES_128_GCM_SHA256";

/// What came of one non-blocking read or write.
struct Transfer {
    enum class Status {
        moved,
        needs_read,   ///< Try again when the socket is readable.
        needs_write,  ///< Try again when it is writable.
        ended,        ///< The peer closed the connection.
        broken,
        key_refused,  ///< The two ends do not hold the same key.
    };
    Status status = Status::moved;
    std::size_t bytes = 0;
    std::string error;
};

/// Moves bytes over a socket that it does not own, in the clear or under TLS.
class Transport {
public:
    explicit Transport(int socket) : socket_{socket} {}
    virtual ~Transport() = default;
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;

    /// Advances a handshake, which is over once this gives `moved`. Reads and writes do the same by themselves.
    [[nodiscard]] virtual Transfer shake_hands() { return {}; }
    [[nodiscard]] virtual Transfer read(std::span<char> buffer);
    [[nodiscard]] virtual Transfer write(std::string_view bytes);
    /// On the accepting side, after the handshake: the identity of the key that the peer has proved.
    [[nodiscard]] virtual std::string peer_identity() const { return {}; }

private:
    int socket_;
};

}  // namespace dlaunch
