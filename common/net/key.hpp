#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/net/transport.hpp"

namespace dlaunch {

/// A pre-shared key, which wraps sockets in TLS 1.3. OpenSSL is initialised on first use only.
class Key {
public:
    explicit Key(std::string secret);

    /// From now on, a server admits these secrets in place of its own.
    void admit_only(const std::vector<std::string>& secrets) const;

    /// The key must outlive the transport, and SIGPIPE must be ignored.
    [[nodiscard]] std::unique_ptr<Transport> secure_client(int socket) const;
    [[nodiscard]] std::unique_ptr<Transport> secure_server(int socket) const;

    /// Pays OpenSSL's start-up now, for a caller that has time to spare.
    void prepare() const;

    struct State;

private:
    std::shared_ptr<State> state_;
};

}  // namespace dlaunch
