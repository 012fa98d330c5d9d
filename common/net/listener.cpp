#include "common/net/listener.hpp"

#include <fcntl.h>

#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/os/await.hpp"

namespace dlaunch {

struct Listener::Acceptor : boost::asio::basic_socket_acceptor<boost::asio::generic::stream_protocol> {
    using basic_socket_acceptor::basic_socket_acceptor;
};

Listener::Listener(EventLoop& loop, UniqueFd listening, Handlers handlers)
    : loop_{loop},
      handlers_{std::move(handlers)},
      // Asio needs the family only to make sockets.
      acceptor_{std::make_unique<Acceptor>(loop.context(), Acceptor::protocol_type{AF_UNSPEC, 0}, listening.get())},
      accepting_{loop} {
    listening.release();
    acceptor_->non_blocking(true);
    // Otherwise Asio blocks until the next connection when one has been aborted.
    acceptor_->set_option(Acceptor::enable_connection_aborted{true});
    accepting_.start(accept_all());
}

Listener::~Listener() = default;

Async<> Listener::accept_all() {
    bool exhausted = false;
    while (true) {
        boost::system::error_code shows_in_accept;
        co_await acceptor_->async_wait(Acceptor::wait_read,
                                       boost::asio::redirect_error(boost::asio::use_awaitable, shows_in_accept));
        co_await stop_if_cancelled();
        const int error = accept_batch();
        if (error == EAGAIN) exhausted = false;
        if (error != EMFILE && error != ENFILE && error != ENOBUFS && error != ENOMEM) continue;
        if (!std::exchange(exhausted, true) && handlers_.exhausted) handlers_.exhausted(error);
        // No event tells when a descriptor comes free anywhere in the process or the system.
        co_await sleep_until(loop_, Clock::now() + 100ms);
    }
}

int Listener::accept_batch() {
    constexpr int batch = 64;  // Then the connections that are open get their turn.
    for (int count = 0; count < batch; ++count) {
        // Not async_accept: a child that is started before its handler runs would inherit the connection.
        boost::system::error_code error;
        auto accepted = acceptor_->accept(error);
        if (error) return error.value();
        UniqueFd connection{accepted.release()};
        ::fcntl(connection.get(), F_SETFD, FD_CLOEXEC);
        handlers_.accepted(std::move(connection));
    }
    return 0;
}

}  // namespace dlaunch
