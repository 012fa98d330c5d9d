#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/net/transport.hpp"

namespace dlaunch {

/// A pre-shared key, which wraps sockets in TLS 1.3. OpenSSL is initialised on first use only.
class Key {
public:
    explicit Key(std::string secret);
    /// A key whose bytes TLS takes as they are, as PyTorch's clients expect.
    [[nodiscard]] static Key raw(std::string_view identity, std::string bytes);

    /// A server admits this raw key too.
    void admit_raw(std::string_view identity, std::string bytes) const;
    /// From now on, a server admits these secrets in place of its own.
    void admit_only(const std::vector<std::string>& secrets) const;

    /// SIGPIPE must be ignored.
    [[nodiscard]] std::unique_ptr<Transport> secure_client(int socket) const;
    /// Admits the clients of `second` too.
    [[nodiscard]] std::unique_ptr<Transport> secure_server(int socket, const std::optional<Key>& second = {}) const;

    /// Pays OpenSSL's start-up now, for a caller that has time to spare.
    void prepare() const;

    struct State;

private:
    std::shared_ptr<State> state_;
};

/// 64 hex digits that only the holders of `secret` can work out, and that tell nothing of it. It is HMAC-SHA256.
[[nodiscard]] std::string derive_secret(std::string_view secret, std::string_view purpose);

/// As sha256sum prints it. Throws a Failure.
[[nodiscard]] std::string sha256_hex(const std::string& bytes);

}  // namespace dlaunch
