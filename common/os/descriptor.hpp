#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

class UniqueFd {
public:
    UniqueFd() = default;
    explicit UniqueFd(int fd) : fd_{fd} {}
    UniqueFd(UniqueFd&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
    UniqueFd& operator=(UniqueFd&& other) noexcept {
        reset(std::exchange(other.fd_, -1));
        return *this;
    }
    UniqueFd(const UniqueFd&) = delete;
    UniqueFd& operator=(const UniqueFd&) = delete;
    ~UniqueFd() { reset(); }

    [[nodiscard]] int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }
    void reset(int fd = -1) noexcept;
    /// For when something else has taken the descriptor over.
    void release() noexcept { fd_ = -1; }

private:
    int fd_ = -1;
};

struct Pipe {
    UniqueFd read;
    UniqueFd write;
};

/// Both ends block and close on exec.
[[nodiscard]] Pipe make_pipe();
[[nodiscard]] std::pair<UniqueFd, UniqueFd> make_socket_pair();
/// The copy closes on exec. Throws a Failure.
[[nodiscard]] UniqueFd duplicate(int fd);
void set_nonblocking(int fd);

/// Blocks until everything is written, also on a non-blocking descriptor. Returns 0 or an errno.
/// A deadline holds only for a non-blocking one.
int write_all(int fd, std::string_view bytes, TimePoint deadline = never);

/// Reads to the end, or until `limit` bytes. On failure errno says why.
[[nodiscard]] std::optional<std::string> read_all(int fd, std::size_t limit);
[[nodiscard]] std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t limit = 1U << 20U);

/// Opens /dev/null on any of 0, 1 and 2 that is closed, so that no socket is mistaken for one.
void ensure_standard_streams();

/// Lifts the soft limit on open files to the hard limit, and returns what it was.
std::uint64_t raise_descriptor_limit();
void restore_descriptor_limit(std::uint64_t soft_limit);
[[nodiscard]] std::uint64_t descriptor_limit();

}  // namespace dlaunch
