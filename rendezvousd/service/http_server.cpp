#include "rendezvousd/service/http_server.hpp"

#include <fcntl.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/net/socket.hpp"
#include "common/os/thread.hpp"

namespace dlaunch {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

struct HttpServer::State {
    State(EventLoop& loop, std::function<HttpPages()> describe)
        : on_loop{loop, [this, fresh = std::move(describe)] {
                      const std::scoped_lock lock{mutex};
                      pages = fresh();
                      described.notify_one();
                  }} {}

    HttpPages ask_loop() {
        std::unique_lock lock{mutex};
        pages.reset();
        on_loop.poster()();
        described.wait_for(lock, 2s, [this] { return pages.has_value(); });
        return pages.value_or(HttpPages{.trouble = "the daemon does not answer"});
    }

    std::mutex mutex;
    std::condition_variable described;
    std::optional<HttpPages> pages;
    ThreadCallback on_loop;

    int exchanges = 0;
    asio::io_context context{1};
    tcp::acceptor acceptor{context};
    asio::steady_timer pause{context};
    std::thread thread;
};

namespace {

constexpr Duration exchange_timeout = 5s;
constexpr int most_exchanges = 256;

/// One request and its response.
class Exchange : public std::enable_shared_from_this<Exchange> {
public:
    Exchange(HttpServer::State& server, tcp::socket socket)
        : server_{server}, socket_{std::move(socket)}, deadline_{server.context} {
        ++server_.exchanges;
    }
    ~Exchange() { --server_.exchanges; }
    Exchange(const Exchange&) = delete;
    Exchange& operator=(const Exchange&) = delete;

    void start() {
        deadline_.expires_after(exchange_timeout);
        deadline_.async_wait([weak = weak_from_this()](error_code error) {
            if (const auto self = weak.lock()) error = self->socket_.close(error);
        });
        http::async_read(socket_, buffer_, request_, [self = shared_from_this()](error_code error, std::size_t) {
            if (!error) self->respond();
        });
    }

private:
    std::pair<http::status, std::string> page() {
        const std::string target{request_.target().substr(0, request_.target().find('?'))};
        if (target != "/metrics" && target != "/healthz")
            return {http::status::not_found, "try /metrics or /healthz\n"};
        if (request_.method() != http::verb::get && request_.method() != http::verb::head)
            return {http::status::method_not_allowed, "use GET\n"};
        HttpPages pages = server_.ask_loop();
        if (target == "/metrics" && !pages.metrics.empty()) return {http::status::ok, std::move(pages.metrics)};
        if (pages.trouble.empty()) return {http::status::ok, "ok\n"};
        return {http::status::service_unavailable, pages.trouble + '\n'};
    }

    void respond() {
        auto [status, body] = page();
        response_ = {status, request_.version(), std::move(body)};
        response_.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
        response_.keep_alive(false);
        response_.prepare_payload();
        if (request_.method() == http::verb::head) response_.body().clear();
        http::async_write(socket_, response_, [self = shared_from_this()](error_code, std::size_t) {});
    }

    HttpServer::State& server_;
    tcp::socket socket_;
    asio::steady_timer deadline_;
    boost::beast::flat_buffer buffer_{8192};
    http::request<http::empty_body> request_;
    http::response<http::string_body> response_;
};

void accept(HttpServer::State& server) {
    server.acceptor.async_accept([&server](error_code error, tcp::socket socket) {
        if (!error && server.exchanges < most_exchanges) std::make_shared<Exchange>(server, std::move(socket))->start();
        // Out of descriptors, the next try would fail at once.
        server.pause.expires_after(error ? 100ms : 0ms);
        server.pause.async_wait([&server](error_code) { accept(server); });
    });
}

}  // namespace

HttpServer::HttpServer(EventLoop& loop, UniqueFd listening, std::function<HttpPages()> describe)
    : state_{std::make_unique<State>(loop, std::move(describe))} {
    const bool is_v4 = local_address(listening.get()).address.is_v4();
    state_->acceptor.assign(is_v4 ? tcp::v4() : tcp::v6(), ::fcntl(listening.get(), F_DUPFD_CLOEXEC, 0));
    accept(*state_);
    state_->thread = start_thread("serve the metrics", [this] { state_->context.run(); });
}

HttpServer::~HttpServer() {
    state_->context.stop();
    state_->thread.join();
}

}  // namespace dlaunch
