#include "agent/ssh/session_tunnel.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/failure.hpp"
#include "common/net/interfaces.hpp"
#include "common/os/environment.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {
namespace {

/// Moves the session off the standard streams, where a library or a child could read from it or print into it.
SessionStreams& taken_over(SessionStreams& streams) {
    if (streams.input) return streams;
    streams.input.reset(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
    streams.output.reset(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    const UniqueFd nothing{::open("/dev/null", O_RDWR | O_CLOEXEC)};
    if (!streams.input || !streams.output || !nothing || ::dup2(nothing.get(), STDIN_FILENO) < 0 ||
        ::dup2(nothing.get(), STDOUT_FILENO) < 0)
        throw_errno("use the ssh session on {}", this_host());
    return streams;
}

/// The address at which the login arrived, if other nodes could use it too; else the likeliest one.
std::string address_of_this_node() {
    const std::vector<std::string> addresses = outward_addresses(list_interfaces());
    const std::vector<std::string> connection = words(lookup(current_environment(), "SSH_CONNECTION").value_or(""));
    if (connection.size() > 2 && std::ranges::count(addresses, connection[2]) > 0) return connection[2];
    return addresses.empty() ? "" : addresses.front();
}

}  // namespace

SessionTunnel::SessionTunnel(EventLoop& loop, SessionStreams& streams)
    : streams_{taken_over(streams)},
      readable_{loop, streams.input.get()},
      writable_{loop, streams.output.get()},
      tunnel_{loop, [this](const SessionMessage& message) { send(message); }} {
    readable_.when_readable([this] { read(); });
    write();
}

UniqueFd SessionTunnel::connect() {
    if (streams_.ended) {
        errno = ECONNREFUSED;
        return {};
    }
    send(ChannelOpened{++streams_.last_channel, address_of_this_node()});
    return tunnel_.attach(streams_.last_channel);
}

void SessionTunnel::read() {
    std::array<char, 65536> chunk;  // NOLINT(*-member-init): a pipe's worth, filled by read.
    const ssize_t got = ::read(streams_.input.get(), chunk.data(), chunk.size());
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        end();
        return;
    }
    if (got > 0) streams_.received.append(chunk.data(), static_cast<std::size_t>(got));
    std::string_view rest = streams_.received;
    while (const auto body = take_frame(rest)) {
        if (const auto message = decode_session(*body)) {
            tunnel_.receive(*message);
        } else if (!is_later_session_message(*body)) {
            end();
            return;
        }
    }
    streams_.received.erase(0, streams_.received.size() - rest.size());
    readable_.when_readable([this] { read(); });
}

void SessionTunnel::send(const SessionMessage& message) {
    const bool is_idle = streams_.unsent.empty();
    streams_.unsent += encode_marked_session(message);
    if (is_idle) write();
}

void SessionTunnel::write() {
    std::string& unsent = streams_.unsent;
    const ssize_t written = ::write(streams_.output.get(), unsent.data(), unsent.size());
    // A session that has broken shows as the end of its input.
    if (written >= 0 || errno != EAGAIN)
        unsent.erase(0, written < 0 ? unsent.size() : static_cast<std::size_t>(written));
    if (!unsent.empty()) writable_.when_writable([this] { write(); });
}

void SessionTunnel::end() {
    streams_.ended = true;
    tunnel_.close_all();
}

}  // namespace dlaunch
