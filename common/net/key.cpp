#include "common/net/key.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/failure.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {

using Digest = std::array<unsigned char, 32>;

struct Key::State {
    std::string secret;
    std::string identity;
    /// Why the other end may not hold the same key, if this end can tell.
    std::string advice;
    Digest digest{};
    std::map<std::string, Digest, std::less<>> admitted;
    std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context{nullptr, SSL_CTX_free};
};

namespace {

std::string openssl_error() {
    const char* reason = ERR_reason_error_string(ERR_peek_last_error());
    return reason != nullptr ? reason : "unknown TLS error";
}

[[noreturn]] void throw_tls_error() {
    throw Failure{exit_code::cannot_run, fmt::format("cannot set up TLS on {}: {}", this_host(), openssl_error())};
}

Digest digest_of(const std::string& secret) {
    Digest digest{};
    if (EVP_Digest(secret.data(), secret.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1) throw_tls_error();
    return digest;
}

const Key::State& state_of(SSL* session) {
    return *static_cast<const Key::State*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(session)));
}

unsigned copy_key(const Digest& digest, unsigned char* out, unsigned room) {
    if (room < digest.size()) return 0;
    std::ranges::copy(digest, out);
    return static_cast<unsigned>(digest.size());
}

unsigned client_key(SSL* session, const char* /*hint*/, char* name, unsigned name_room, unsigned char* out,
                    unsigned room) {
    const std::string& identity = state_of(session).identity;
    if (name_room <= identity.size()) return 0;
    *std::ranges::copy(identity, name).out = '\0';
    return copy_key(state_of(session).digest, out, room);
}

unsigned server_key(SSL* session, const char* name, unsigned char* out, unsigned room) {
    const auto& admitted = state_of(session).admitted;
    const auto found = name != nullptr ? admitted.find(name) : admitted.end();
    if (found == admitted.end()) return 0;
    // OpenSSL goes on with the last key that it was given, and fails unless the peer holds that one.
    *static_cast<std::string*>(SSL_get_app_data(session)) = found->first;
    return copy_key(found->second, out, room);
}

void become_client(SSL* session) {
    // No authority is trusted, so a server that offers a certificate in place of the key is refused.
    SSL_set_verify(session, SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(session);
}

class TlsTransport final : public Transport {
public:
    TlsTransport(SSL_CTX* context, int socket, void (*set_role)(SSL*))
        : Transport{socket}, session_{SSL_new(context), SSL_free} {
        if (!session_ || SSL_set_fd(session_.get(), socket) != 1) throw_tls_error();
        SSL_set_app_data(session_.get(), &peer_identity_);
        set_role(session_.get());
    }

    /// Fills the buffer from as many records as have arrived. A buffer that is a multiple of the record
    /// size leaves no decrypted bytes inside OpenSSL, where the event loop could not see them.
    Transfer read(std::span<char> buffer) override {
        std::size_t total = 0;
        while (ending_.status == Transfer::Status::moved && buffer.size() - total >= SSL3_RT_MAX_PLAIN_LENGTH) {
            const Transfer part = attempt(SSL_read_ex, buffer.data() + total, buffer.size() - total);
            if (part.status != Transfer::Status::moved) return total > 0 ? Transfer{.bytes = total} : part;
            total += part.bytes;
        }
        return total > 0 ? Transfer{.bytes = total} : ending_;
    }

    Transfer write(std::string_view bytes) override { return attempt(SSL_write_ex, bytes.data(), bytes.size()); }

    [[nodiscard]] std::string peer_identity() const override { return peer_identity_; }

private:
    template <class Call, class Buffer>
    Transfer attempt(Call call, Buffer buffer, std::size_t size) {
        ERR_clear_error();
        errno = 0;
        std::size_t bytes = 0;
        const int result = call(session_.get(), buffer, size, &bytes);
        if (result == 1) {
            shaken_ = true;
            return {.bytes = bytes};
        }

        using enum Transfer::Status;
        switch (SSL_get_error(session_.get(), result)) {
            case SSL_ERROR_WANT_READ:
                return {needs_read};
            case SSL_ERROR_WANT_WRITE:
                return {needs_write};
            case SSL_ERROR_ZERO_RETURN:
                return {ended, 0, "connection closed"};
            case SSL_ERROR_SYSCALL:
                return errno == 0 ? Transfer{ended, 0, "connection closed"} : Transfer{broken, 0, error_text(errno)};
            default:
                // OpenSSL gives a protocol error's reason only once.
                ending_ = shaken_ ? Transfer{broken, 0, openssl_error()}
                                  : Transfer{key_refused, 0, state_of(session_.get()).advice};
                return ending_;
        }
    }

    std::unique_ptr<SSL, void (*)(SSL*)> session_;
    std::string peer_identity_;
    Transfer ending_;
    bool shaken_ = false;
};

}  // namespace

Key::Key(std::string secret) : state_{std::make_shared<State>()} {
    state_->identity = identity_of_secret(secret);
    state_->advice = advise_on_secret(secret, "The key file");
    state_->secret = std::move(secret);
}

void Key::admit_only(const std::vector<std::string>& secrets) const {
    prepare();
    state_->admitted.clear();
    state_->advice.clear();
    for (const std::string& secret : secrets) {
        state_->admitted[identity_of_secret(secret)] = digest_of(secret);
        if (state_->advice.empty()) state_->advice = advise_on_secret(secret, "A key file");
    }
}

void Key::prepare() const {
    if (state_->context) return;
    // The system's configuration is about certificates, which are never used here. The tables of legacy
    // algorithm names would take as long to fill as all the rest.
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_ADD_ALL_CIPHERS |
                         OPENSSL_INIT_NO_ADD_ALL_DIGESTS,
                     nullptr);
    SSL_CTX* context = SSL_CTX_new(TLS_method());
    state_->context.reset(context);

    if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
        state_->context.reset();
        throw_tls_error();
    }
    // From 3.5 on, OpenSSL would add a costly post-quantum exchange, which a pre-shared key makes needless. Where a
    // name is unknown, its own list stays.
    SSL_CTX_set1_groups_list(context, "X25519:P-256");
    state_->admitted[state_->identity] = state_->digest = digest_of(state_->secret);
    SSL_CTX_set_app_data(context, state_.get());
    SSL_CTX_set_psk_client_callback(context, client_key);
    SSL_CTX_set_psk_server_callback(context, server_key);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    // Frames carry their length, so a missing close_notify hides nothing.
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context,
                     SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
}

std::unique_ptr<Transport> Key::secure_client(int socket) const {
    prepare();
    return std::make_unique<TlsTransport>(state_->context.get(), socket, become_client);
}

std::unique_ptr<Transport> Key::secure_server(int socket) const {
    prepare();
    return std::make_unique<TlsTransport>(state_->context.get(), socket, SSL_set_accept_state);
}

}  // namespace dlaunch
