#include "common/net/transport.hpp"

#include <sys/socket.h>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

Transfer outcome(ssize_t result, Transfer::Status when_blocked) {
    if (result > 0) return {.bytes = static_cast<std::size_t>(result)};
    if (result == 0) return {Transfer::Status::ended, 0, "connection closed"};
    if (errno == EAGAIN || errno == EINTR) return {when_blocked};
    return {Transfer::Status::broken, 0, error_text(errno)};
}

}  // namespace

Transfer Transport::read(std::span<char> buffer) {
    return outcome(::recv(socket_, buffer.data(), buffer.size(), MSG_DONTWAIT), Transfer::Status::needs_read);
}

Transfer Transport::write(std::string_view bytes) {
    return outcome(::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL),
                   Transfer::Status::needs_write);
}

}  // namespace dlaunch
