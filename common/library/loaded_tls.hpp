#pragma once

#include <memory>
#include <string>

#include "common/net/transport.hpp"

namespace dlaunch {

/// A client's TLS to a store under --store-tls. It loads the system's OpenSSL, as PyTorch does, so that users'
/// programs need not link it. Throws a LinkError.
[[nodiscard]] std::unique_ptr<Transport> secure_store_client(int socket, std::string key);

}  // namespace dlaunch
