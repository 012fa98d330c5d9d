#include "common/key.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "common/descriptor.hpp"
#include "common/failure.hpp"
#include "common/socket.hpp"

namespace dlaunch {

struct Key::State {
    std::string secret;
    std::array<unsigned char, 32> digest{};
    std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context{nullptr, SSL_CTX_free};
};

namespace {

constexpr std::string_view identity = "dlaunch";

std::string openssl_error() {
    const char* reason = ERR_reason_error_string(ERR_peek_last_error());
    return reason != nullptr ? reason : "unknown TLS error";
}

[[noreturn]] void throw_tls_error() {
    throw Failure{exit_code::cannot_run, cat("cannot set up TLS on ", this_host(), ": ", openssl_error())};
}

unsigned copy_key(SSL* session, unsigned char* out, unsigned room) {
    const auto& digest = static_cast<const Key::State*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(session)))->digest;
    if (room < digest.size()) return 0;
    std::ranges::copy(digest, out);
    return static_cast<unsigned>(digest.size());
}

unsigned client_key(SSL* session, const char* /*hint*/, char* name, unsigned name_room, unsigned char* out,
                    unsigned room) {
    if (name_room <= identity.size()) return 0;
    *std::ranges::copy(identity, name).out = '\0';
    return copy_key(session, out, room);
}

unsigned server_key(SSL* session, const char* name, unsigned char* out, unsigned room) {
    return name != nullptr && identity == name ? copy_key(session, out, room) : 0;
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
                ending_ = {shaken_ ? broken : key_refused, 0, openssl_error()};
                return ending_;
        }
    }

    std::unique_ptr<SSL, void (*)(SSL*)> session_;
    Transfer ending_;
    bool shaken_ = false;
};

}  // namespace

Key::Key(std::string secret) : state_{std::make_shared<State>()} { state_->secret = std::move(secret); }

void Key::prepare() const {
    if (state_->context) return;
    // The system's configuration is about certificates, which are never used here. The tables of legacy
    // algorithm names would take as long to fill as all the rest.
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_ADD_ALL_CIPHERS |
                         OPENSSL_INIT_NO_ADD_ALL_DIGESTS,
                     nullptr);
    SSL_CTX* context = SSL_CTX_new(TLS_method());
    state_->context.reset(context);
    const std::string& secret = state_->secret;
    if (context == nullptr ||
        EVP_Digest(secret.data(), secret.size(), state_->digest.data(), nullptr, EVP_sha256(), nullptr) != 1 ||
        SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
        state_->context.reset();
        throw_tls_error();
    }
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

std::string read_secret_file(const std::string& path) {
    constexpr std::size_t shortest = 16;
    constexpr std::size_t longest = 4096;
    const std::string name = cat("the secret file ", quote(path), " on ", this_host());
    const std::string recipe = "make one with: (umask 077; head -c 32 /dev/urandom | base64 >FILE)";

    const UniqueFd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    struct stat status{};
    const auto content = file && ::fstat(file.get(), &status) == 0 ? read_all(file.get(), longest + 1) : std::nullopt;
    if (!content) reject_input("cannot read ", name, ": ", error_text(errno), "; ", recipe);
    if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) reject_input(name, " is open to other users; chmod 600 it");

    // Editors add and drop final newlines.
    const std::string_view secret = trim(*content);
    if (secret.size() < shortest || content->size() > longest) {
        reject_input(name, " must hold ", shortest, " to ", longest, " bytes; ", recipe);
    }
    return std::string{secret};
}

}  // namespace dlaunch
