#include "common/library/loaded_tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "common/net/blocking_link.hpp"
#include "common/os/shared_library.hpp"
#include "common/protocol/store_tls.hpp"

namespace dlaunch {
namespace {

/// Throws if there is no OpenSSL 3, or if it lacks the function.
template <class Function>
Function* find_in_libssl(const char* name) {
    static const SharedLibrary library{"libssl.so.3", RTLD_LOCAL | RTLD_NODELETE};
    Function* function = library ? library.find<Function>(name) : nullptr;
    if (function == nullptr)
        throw LinkError{LinkError::Kind::refused, "--store-tls needs OpenSSL's libssl.so.3 here; install it"};
    return function;
}

// NOLINTNEXTLINE(*-macro-usage): it gives a function's type and its name from one word.
#define DLAUNCH_LIBSSL(name) find_in_libssl<decltype(name)>(#name)

/// OpenSSL's writes to a closed socket raise SIGPIPE, and the program's handling of that is not ours to change.
class SigpipeBlock {
public:
    SigpipeBlock() {
        ::sigemptyset(&sigpipe_);
        ::sigaddset(&sigpipe_, SIGPIPE);
        ::pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
    }
    ~SigpipeBlock() {
        const timespec at_once{};
        if (::sigismember(&before_, SIGPIPE) == 0) ::sigtimedwait(&sigpipe_, nullptr, &at_once);
        ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
    }
    SigpipeBlock(const SigpipeBlock&) = delete;
    SigpipeBlock& operator=(const SigpipeBlock&) = delete;

private:
    sigset_t sigpipe_{};
    sigset_t before_{};
};

class LoadedTlsClient final : public Transport {
public:
    LoadedTlsClient(int socket, std::string key) : Transport{socket}, key_{std::move(key)} {
        const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context{
            DLAUNCH_LIBSSL(SSL_CTX_new)(DLAUNCH_LIBSSL(TLS_client_method)()), DLAUNCH_LIBSSL(SSL_CTX_free)};
        if (context) session_.reset(DLAUNCH_LIBSSL(SSL_new)(context.get()));
        if (!session_ ||
            DLAUNCH_LIBSSL(SSL_ctrl)(session_.get(), SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, nullptr) != 1 ||
            DLAUNCH_LIBSSL(SSL_set_ciphersuites)(session_.get(), tls_cipher_suite) != 1 ||
            DLAUNCH_LIBSSL(SSL_set_fd)(session_.get(), socket) != 1 ||
            DLAUNCH_LIBSSL(SSL_set_ex_data)(session_.get(), 0, this) != 1)
            throw LinkError{LinkError::Kind::refused, "the system's OpenSSL cannot set up TLS 1.3"};
        DLAUNCH_LIBSSL(SSL_set_options)(session_.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
        DLAUNCH_LIBSSL(SSL_set_psk_client_callback)(session_.get(), give_key);
        // No authority is trusted, so a server that offers a certificate in place of the key is refused.
        DLAUNCH_LIBSSL(SSL_set_verify)(session_.get(), SSL_VERIFY_PEER, nullptr);
        DLAUNCH_LIBSSL(SSL_set_connect_state)(session_.get());
    }

    Transfer read(std::span<char> buffer) override { return attempt(read_, buffer.data(), buffer.size()); }
    Transfer write(std::string_view bytes) override { return attempt(write_, bytes.data(), bytes.size()); }

private:
    static unsigned give_key(SSL* session, const char* /*hint*/, char* name, unsigned name_room, unsigned char* out,
                             unsigned room) {
        const std::string& key = static_cast<LoadedTlsClient*>(DLAUNCH_LIBSSL(SSL_get_ex_data)(session, 0))->key_;
        if (name_room <= store_tls::native_identity.size() || room < key.size()) return 0;
        *std::ranges::copy(store_tls::native_identity, name).out = '\0';
        std::ranges::copy(key, out);
        return static_cast<unsigned>(key.size());
    }

    template <class Call, class Buffer>
    Transfer attempt(Call call, Buffer buffer, std::size_t size) {
        const SigpipeBlock block;
        clear_errors_();
        std::size_t bytes = 0;
        const int result = call(session_.get(), buffer, size, &bytes);
        using enum Transfer::Status;
        switch (get_error_(session_.get(), result)) {
            case SSL_ERROR_NONE:
                return {.bytes = bytes};
            case SSL_ERROR_WANT_READ:
                return {needs_read};
            case SSL_ERROR_WANT_WRITE:
                return {needs_write};
            case SSL_ERROR_SSL:
                clear_errors_();  // The program may use OpenSSL too.
                return {broken, 0,
                        fmt::format("TLS failed; is {} still what this rank was started with?",
                                    store_tls::native_key_variable)};
            default:
                return {ended, 0, "connection closed"};
        }
    }

    std::string key_;
    decltype(&SSL_read_ex) read_ = DLAUNCH_LIBSSL(SSL_read_ex);
    decltype(&SSL_write_ex) write_ = DLAUNCH_LIBSSL(SSL_write_ex);
    decltype(&SSL_get_error) get_error_ = DLAUNCH_LIBSSL(SSL_get_error);
    decltype(&ERR_clear_error) clear_errors_ = DLAUNCH_LIBSSL(ERR_clear_error);
    std::unique_ptr<SSL, void (*)(SSL*)> session_{nullptr, DLAUNCH_LIBSSL(SSL_free)};
};

#undef DLAUNCH_LIBSSL

}  // namespace

std::unique_ptr<Transport> secure_store_client(int socket, std::string key) {
    return std::make_unique<LoadedTlsClient>(socket, std::move(key));
}

}  // namespace dlaunch
