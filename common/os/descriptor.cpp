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

UniqueFd duplicate(int fd) {
    UniqueFd copy{::fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    if (!copy) throw_errno("copy a descriptor");
    return copy;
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
