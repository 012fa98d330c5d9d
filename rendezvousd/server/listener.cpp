#include "rendezvousd/server/listener.hpp"

#include <sys/socket.h>

#include <utility>

#include "common/failure.hpp"
#include "common/net/socket.hpp"

namespace dlaunch {

Listener::Listener(EventLoop& loop, UniqueFd socket, Warn warn, std::function<void(UniqueFd)> accepted)
    : socket_{std::move(socket)},
      watch_{loop, socket_.get()},
      pause_{loop},
      warn_{std::move(warn)},
      accepted_{std::move(accepted)} {
    accept_once_spoken(socket_);  // Every client speaks first, and this saves waking twice for it.
    listen();
}

SocketAddress Listener::address() const { return local_address(socket_.get()); }

void Listener::listen() {
    watch_.when_readable([this] { accept_waiting(); });
}

void Listener::accept_waiting() {
    constexpr int batch = 64;  // Then the connections that are open get their turn.
    for (int accepted = 0; accepted < batch; ++accepted) {
        UniqueFd client{::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
        const int error = errno;
        if (client) {
            accepted_(std::move(client));
        } else if (error == EAGAIN) {
            starved_ = false;
            break;
        } else if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM) {
            if (!std::exchange(starved_, true)) {
                warn_(fmt::format("port {} on {} accepts nobody until a connection closes: {} (the limit is {}); raise `ulimit -Hn`", address().port, this_host(), error_text(error), descriptor_limit()));
            }
            // No event tells when a descriptor comes free anywhere in the process or the system.
            pause_.after(100ms, [this] { listen(); });
            return;
        }
    }
    listen();
}

}  // namespace dlaunch
