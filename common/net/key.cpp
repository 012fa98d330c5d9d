#include "common/net/key.hpp"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/failure.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {

struct Key::State {
    /// Empty for a raw key.
    std::string secret;
    std::string identity;
    /// Why the other end may not hold the same key, if this end can tell.
    std::string advice;
    /// What TLS takes for the key. That of a secret is its digest.
    std::string bytes;
    std::map<std::string, std::string, std::less<>> admitted;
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

void start_openssl() {
    // The system's configuration is about certificates, which are never used here. The tables of legacy
    // algorithm names would take as long to fill as all the rest.
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_ADD_ALL_CIPHERS |
                         OPENSSL_INIT_NO_ADD_ALL_DIGESTS,
                     nullptr);
}

using Digest = std::array<unsigned char, 32>;

std::string digest_of(const std::string& secret) {
    Digest digest{};
    if (EVP_Digest(secret.data(), secret.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1) throw_tls_error();
    return {digest.begin(), digest.end()};
}

/// What OpenSSL's callbacks know of one connection.
struct SessionKeys {
    std::shared_ptr<const Key::State> own;
    /// May be null.
    std::shared_ptr<const Key::State> second;
    std::string peer_identity;
};

SessionKeys& keys_of(SSL* session) { return *static_cast<SessionKeys*>(SSL_get_app_data(session)); }

unsigned copy_key(const std::string& bytes, unsigned char* out, unsigned room) {
    if (room < bytes.size()) return 0;
    std::ranges::copy(bytes, out);
    return static_cast<unsigned>(bytes.size());
}

unsigned client_key(SSL* session, const char* /*hint*/, char* name, unsigned name_room, unsigned char* out,
                    unsigned room) {
    const Key::State& key = *keys_of(session).own;
    if (name_room <= key.identity.size()) return 0;
    *std::ranges::copy(key.identity, name).out = '\0';
    return copy_key(key.bytes, out, room);
}

unsigned server_key(SSL* session, const char* name, unsigned char* out, unsigned room) {
    SessionKeys& keys = keys_of(session);
    for (const Key::State* key : {keys.own.get(), keys.second.get()}) {
        if (key == nullptr || name == nullptr || !key->admitted.contains(name)) continue;
        // OpenSSL goes on with the last key that it was given, and fails unless the peer holds that one.
        keys.peer_identity = name;
        return copy_key(key->admitted.at(name), out, room);
    }
    return 0;
}

void become_client(SSL* session) {
    // No authority is trusted, so a server that offers a certificate in place of the key is refused.
    SSL_set_verify(session, SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(session);
}

class TlsTransport final : public Transport {
public:
    TlsTransport(SessionKeys keys, int socket, void (*set_role)(SSL*))
        : Transport{socket}, keys_{std::move(keys)}, session_{SSL_new(keys_.own->context.get()), SSL_free} {
        if (!session_ || SSL_set_fd(session_.get(), socket) != 1) throw_tls_error();
        SSL_set_app_data(session_.get(), &keys_);
        set_role(session_.get());
    }

    Transfer shake_hands() override {
        const auto shake = [](SSL* session, std::nullptr_t, std::size_t, std::size_t*) {
            return SSL_do_handshake(session);
        };
        return attempt(shake, nullptr, 0);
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

    [[nodiscard]] std::string peer_identity() const override { return keys_.peer_identity; }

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
                ending_ = shaken_ ? Transfer{broken, 0, openssl_error()} : Transfer{key_refused, 0, keys_.own->advice};
                return ending_;
        }
    }

    SessionKeys keys_;
    std::unique_ptr<SSL, void (*)(SSL*)> session_;
    Transfer ending_;
    bool shaken_ = false;
};

}  // namespace

Key::Key(std::string secret) : state_{std::make_shared<State>()} {
    state_->identity = identity_of_secret(secret);
    state_->advice = advise_on_secret(secret, "The key file");
    state_->secret = std::move(secret);
}

Key Key::raw(std::string_view identity, std::string bytes) {
    Key key{""};
    key.state_->identity = identity;
    key.state_->bytes = bytes;
    key.admit_raw(identity, std::move(bytes));
    return key;
}

void Key::admit_raw(std::string_view identity, std::string bytes) const {
    state_->admitted[std::string{identity}] = std::move(bytes);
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
    start_openssl();
    SSL_CTX* context = SSL_CTX_new(TLS_method());
    state_->context.reset(context);

    if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(context, tls_cipher_suite) != 1) {
        state_->context.reset();
        throw_tls_error();
    }
    // From 3.5 on, OpenSSL would add a costly post-quantum exchange, which a pre-shared key makes needless. Where a
    // name is unknown, its own list stays.
    SSL_CTX_set1_groups_list(context, "X25519:P-256");
    if (state_->bytes.empty()) state_->admitted[state_->identity] = state_->bytes = digest_of(state_->secret);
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
    return std::make_unique<TlsTransport>(SessionKeys{state_}, socket, become_client);
}

std::unique_ptr<Transport> Key::secure_server(int socket, const std::optional<Key>& second) const {
    prepare();
    return std::make_unique<TlsTransport>(SessionKeys{state_, second ? second->state_ : nullptr}, socket,
                                          SSL_set_accept_state);
}

std::string derive_secret(std::string_view secret, std::string_view purpose) {
    start_openssl();
    Digest digest{};
    if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
             reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(), digest.data(), nullptr) == nullptr)
        throw_tls_error();
    return to_hex(std::string{digest.begin(), digest.end()});
}

std::string sha256_hex(const std::string& bytes) {
    start_openssl();
    return to_hex(digest_of(bytes));
}

}  // namespace dlaunch
