#include "common/etcd/http_client.hpp"

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "common/failure.hpp"
#include "common/net/name_lookup.hpp"
#include "common/net/socket.hpp"
#include "common/os/readiness.hpp"

namespace dlaunch {

namespace asio = boost::asio;
namespace http = boost::beast::http;
namespace ssl = asio::ssl;
using asio::ip::tcp;
using boost::system::error_code;

namespace {

std::string read_pem(const std::filesystem::path& file) {
    auto text = read_file(file);
    if (!text) {
        const std::string cause = error_text(errno);
        reject_input("cannot read {} on {}: {}", quote(file.string()), this_host(), cause);
    }
    return std::move(*text);
}

ssl::context load_tls(const TlsFiles& files) {
    ssl::context context{ssl::context::tls_client};
    SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
    context.set_verify_mode(ssl::verify_peer);
    // Otherwise OpenSSL would ask the terminal for the password of an encrypted key.
    context.set_password_callback([](std::size_t, ssl::context::password_purpose) { return std::string{}; });

    const auto check = [](error_code error, const std::filesystem::path& file, std::string_view kind) {
        if (error) reject_input("{} on {} is not {}: {}", quote(file.string()), this_host(), kind, error.message());
    };
    error_code error;
    if (files.authority.empty()) {
        context.set_default_verify_paths();
    } else {
        check(context.add_certificate_authority(asio::buffer(read_pem(files.authority)), error), files.authority,
              "a certificate in PEM");
    }
    if (files.certificate.empty()) {
        if (!files.key.empty()) reject_input("the key {} needs its certificate too", quote(files.key.string()));
        return context;
    }
    check(context.use_certificate_chain(asio::buffer(read_pem(files.certificate)), error), files.certificate,
          "a certificate in PEM");
    const std::filesystem::path& key = files.key.empty() ? files.certificate : files.key;
    check(context.use_private_key(asio::buffer(read_pem(key)), ssl::context::pem, error), key,
          "the certificate's key, in PEM and without a password");
    return context;
}

}  // namespace

/// A stream for Beast's blocking calls that, unlike Asio's own, gives up at a deadline.
class HttpClient::Connection {
public:
    Connection(const EtcdUrl& url, std::optional<ssl::context>& tls, TimePoint deadline) : deadline_{deadline} {
        connect(url.host, url.port);
        if (tls) shake_hands(url.host, *tls);
    }

    /// A server says nothing between requests, unless it has closed the connection.
    [[nodiscard]] bool is_stale() { return becomes_ready(socket_.native_handle(), POLLIN, Clock::now()); }
    void set_deadline(TimePoint deadline) { deadline_ = deadline; }

    template <class Buffers>
    std::size_t read_some(const Buffers& buffers, error_code& error) {
        const asio::mutable_buffer buffer = *asio::buffer_sequence_begin(buffers);
        secured_ ? secured_->async_read_some(buffer, Note{this}) : socket_.async_read_some(buffer, Note{this});
        error = finish(deadline_);
        return moved_;
    }

    template <class Buffers>
    std::size_t write_some(const Buffers& buffers, error_code& error) {
        secured_ ? secured_->async_write_some(buffers, Note{this}) : socket_.async_write_some(buffers, Note{this});
        error = finish(deadline_);
        return moved_;
    }

    // Beast asks that these exist, and does not call them.
    template <class Buffers>
    std::size_t read_some(const Buffers& buffers);
    template <class Buffers>
    std::size_t write_some(const Buffers& buffers);

private:
    /// The handler of every operation.
    struct Note {
        Connection* connection;
        void operator()(error_code error, std::size_t bytes = 0) const {
            connection->error_ = error;
            connection->moved_ = bytes;
        }
    };

    /// Runs the operation that has been started.
    error_code finish(TimePoint deadline) {
        context_.restart();
        context_.run_until(deadline);
        if (context_.stopped()) return error_;
        socket_.close();
        context_.run();
        return asio::error::timed_out;
    }

    void connect(const std::string& host, std::uint16_t port) {
        const Resolution found =
            Address::parse(host) ? resolve(host) : resolve_within(host, time_until(deadline_, Clock::now()));
        std::string trouble = "cannot resolve its name: " + found.error;
        auto untried = std::ssize(found.addresses);
        for (const Address& address : found.addresses) {
            UniqueFd descriptor = open_socket(address);  // Asio's own would not close on exec.
            if (!descriptor) {
                trouble = error_text(errno);
                continue;
            }
            sockaddr_storage raw{};
            tcp::endpoint target;
            const unsigned size = SocketAddress{address, port}.store_in(raw);
            std::memcpy(target.data(), &raw, size);
            socket_ = tcp::socket{context_, target.protocol(), descriptor.get()};
            descriptor.release();
            socket_.async_connect(target, Note{this});
            // An address that drops packets leaves time for the next.
            const TimePoint now = Clock::now();
            const error_code error = finish(now + (deadline_ - now) / untried--);
            if (!error) return;
            trouble = error.message();
        }
        throw HttpError{trouble};
    }

    void shake_hands(std::string host, ssl::context& tls) {
        SSL* session = secured_.emplace(socket_, tls).native_handle();
        const auto address = Address::parse(host);
        const bool named =
            address ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), address->text().c_str()) == 1
                    : SSL_set1_host(session, host.c_str()) == 1 &&
                          SSL_ctrl(session, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, host.data()) == 1;
        if (!named) throw HttpError{"TLS does not take its name"};
        secured_->async_handshake(ssl::stream_base::client, Note{this});
        const error_code error = finish(deadline_);
        if (const long verdict = SSL_get_verify_result(session); verdict != X509_V_OK)
            throw HttpError{fmt::format("its certificate is refused: {}", X509_verify_cert_error_string(verdict))};
        if (error) throw HttpError{"TLS fails: " + error.message()};
    }

    asio::io_context context_{1};
    tcp::socket socket_{context_};
    std::optional<ssl::stream<tcp::socket&>> secured_;
    TimePoint deadline_;
    error_code error_;
    std::size_t moved_ = 0;
};

struct HttpClient::State {
    EtcdUrl url;
    std::optional<ssl::context> tls;
    std::unique_ptr<Connection> idle;
};

HttpClient::HttpClient(EtcdUrl url, const TlsFiles& files) : state_{std::make_unique<State>()} {
    if (url.tls) state_->tls.emplace(load_tls(files));
    state_->url = std::move(url);
}

HttpClient::~HttpClient() = default;
HttpClient::HttpClient(HttpClient&&) noexcept = default;
HttpClient& HttpClient::operator=(HttpClient&&) noexcept = default;

const EtcdUrl& HttpClient::url() const { return state_->url; }

HttpReply HttpClient::post(std::string_view path, const std::string& body, std::size_t most_reply_bytes,
                           TimePoint deadline) try {
    std::unique_ptr<Connection> connection = std::move(state_->idle);
    if (!connection || connection->is_stale()) connection = std::make_unique<Connection>(url(), state_->tls, deadline);
    connection->set_deadline(deadline);

    http::request<http::string_body> request{http::verb::post, std::string{path}, 11, body};
    request.set(http::field::host, host_and_port(url().host, url().port));
    request.set(http::field::content_type, "application/json");
    // A member that is cut off from the others then says so at once.
    request.set("Grpc-Metadata-Hasleader", "true");
    request.prepare_payload();

    error_code error;
    http::write(*connection, request, error);
    boost::beast::flat_buffer buffer{1U << 17U};
    buffer.reserve(1U << 16U);
    http::response_parser<http::string_body> parser;
    parser.body_limit(most_reply_bytes);
    // Read in one go, Beast 1.81 overlooks a Content-Length past the limit.
    if (!error) http::read_header(*connection, buffer, parser, error);
    if (!error) http::read(*connection, buffer, parser, error);
    if (error == asio::error::timed_out) throw HttpError{"it does not answer"};
    if (error == http::error::end_of_stream) throw HttpError{"it has closed the connection"};
    if (error == http::error::body_limit)
        throw HttpError{fmt::format("its reply is longer than {} bytes", most_reply_bytes)};
    if (error) throw HttpError{error.message()};

    if (parser.keep_alive()) state_->idle = std::move(connection);
    return {parser.get().result_int(), std::move(parser.get().body())};
} catch (const boost::system::system_error& error) {
    throw HttpError{error.what()};
} catch (const Failure& failure) {
    throw HttpError{failure.what()};  // Such as a lack of descriptors for the lookup.
}

}  // namespace dlaunch
