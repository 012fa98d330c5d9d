#include "common/os/descriptor.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/failure.hpp"
#include "common/os/readiness.hpp"

namespace dlaunch {
namespace {

rlimit open_file_limits() {
    rlimit limits{};
    ::getrlimit(RLIMIT_NOFILE, &limits);
    return limits;
}

}  // namespace

void UniqueFd::reset(int fd) noexcept {
    const int saved = errno;  // Callers report the failure that made them let go.
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
    errno = saved;
}

Pipe make_pipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("create a pipe");
    return {UniqueFd{ends[0]}, UniqueFd{ends[1]}};
}

std::pair<UniqueFd, UniqueFd> make_socket_pair() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw_errno("create a socket pair");
    }
    return {UniqueFd{ends[0]}, UniqueFd{ends[1]}};
}

void set_nonblocking(int fd) {
    int on = 1;
    ::ioctl(fd, FIONBIO, &on);
}

int write_all(int fd, std::string_view bytes, TimePoint deadline) {
    while (!bytes.empty()) {
        const ssize_t written = ::write(fd, bytes.data(), bytes.size());
        if (written >= 0) {
            bytes.remove_prefix(static_cast<std::size_t>(written));
        } else if (errno == EAGAIN) {
            if (!becomes_ready(fd, POLLOUT, deadline)) return errno = ETIMEDOUT;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

bool send_with_descriptors(int socket, std::string_view bytes, const std::vector<int>& descriptors,
                           TimePoint deadline) {
    const std::size_t size = std::min(descriptors.size(), most_passed_descriptors) * sizeof(int);
    iovec data{const_cast<char*>(bytes.data()), bytes.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(most_passed_descriptors * sizeof(int))> control{};
    msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = CMSG_SPACE(size)};
    cmsghdr* passed = CMSG_FIRSTHDR(&header);
    passed->cmsg_level = SOL_SOCKET;
    passed->cmsg_type = SCM_RIGHTS;
    passed->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(passed), descriptors.data(), size);
    ssize_t sent = ::sendmsg(socket, &header, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN && becomes_ready(socket, POLLOUT, deadline))
        sent = ::sendmsg(socket, &header, MSG_NOSIGNAL);
    // The bytes go even without their descriptors, so that the receiver can say what it lacks.
    return write_all(socket, bytes.substr(sent < 0 ? 0 : static_cast<std::size_t>(sent)), deadline) == 0 && sent >= 0;
}

std::optional<std::string> read_all(int fd, std::size_t limit) {
    std::string bytes;
    std::array<char, 8192> chunk{};
    while (bytes.size() < limit) {
        const ssize_t got = ::read(fd, chunk.data(), std::min(chunk.size(), limit - bytes.size()));
        if (got == 0) break;
        if (got < 0 && errno != EINTR) return std::nullopt;
        if (got > 0) bytes.append(chunk.data(), static_cast<std::size_t>(got));
    }
    return bytes;
}

std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t limit) {
    const UniqueFd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file) return std::nullopt;
    return read_all(file.get(), limit);
}

void ensure_standard_streams() {
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
        if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) != fd) throw_errno("open /dev/null");
    }
}

std::uint64_t raise_descriptor_limit() {
    const rlimit before = open_file_limits();
    restore_descriptor_limit(before.rlim_max);
    return before.rlim_cur;
}

void restore_descriptor_limit(std::uint64_t soft_limit) {
    const rlimit limits{soft_limit, open_file_limits().rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &limits);
}

std::uint64_t descriptor_limit() { return open_file_limits().rlim_cur; }

}  // namespace dlaunch
