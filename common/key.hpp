#pragma once

#include <memory>
#include <string>

#include "common/environment.hpp"
#include "common/transport.hpp"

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

/// A named key's secret is one line: "dlaunch-key NAME ID RANDOM".
[[nodiscard]] std::string make_named_secret(const std::string& name);
[[nodiscard]] bool is_valid_key_name(std::string_view name);
/// Empty for a secret of any other form.
[[nodiscard]] std::string name_in_secret(std::string_view secret);
/// What TLS calls it, in the clear: "NAME/ID", or "dlaunch" if it has no name.
[[nodiscard]] std::string identity_of_secret(std::string_view secret);

/// Where a user keeps the key for a standing daemon. Empty if there is no home folder.
[[nodiscard]] std::string default_secret_file(const Environment& environment);
/// The secret in `chosen`; or, if that is empty, in the default file, if that exists. "none" chooses none.
[[nodiscard]] std::string find_daemon_secret(const std::string& chosen, const Environment& environment);

/// Throws a Failure if the file is missing, too short, or open to other users.
[[nodiscard]] std::string read_secret_file(const std::string& path);

}  // namespace dlaunch
