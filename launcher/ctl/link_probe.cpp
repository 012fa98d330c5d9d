#include "launcher/ctl/link_probe.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/net/socket.hpp"
#include "common/os/readiness.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Many packets of the full size, which a wrong MTU stops, and yet quick on any link that works.
constexpr std::size_t first_block_bytes = 64U << 10U;
/// Large enough for the time of a round trip not to matter.
constexpr std::size_t timed_block_bytes = 4U << 20U;
/// After each block that it has echoed, the partner sends its `time_kept_from_cpu` in this many digits.
constexpr std::size_t cpu_wait_digits = 20;
constexpr Duration first_block_timeout = 5s;
constexpr Duration timed_block_timeout = 2s;
constexpr Duration measuring_time = 250ms;
constexpr int most_timed_blocks = 16;

/// How long this thread has been ready to run without running. Zero where the kernel does not count that.
std::chrono::nanoseconds time_kept_from_cpu() {
    const std::vector<std::string> fields = words(read_file("/proc/thread-self/schedstat").value_or(""));
    return std::chrono::nanoseconds{fields.size() > 1 ? parse_integer(fields[1]).value_or(0) : 0};
}

bool fill_from(int socket, std::string& block, TimePoint deadline) {
    for (std::size_t filled = 0; filled < block.size();) {
        if (!becomes_ready(socket, POLLIN, deadline)) return false;
        const ssize_t got = ::read(socket, &block[filled], block.size() - filled);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) return false;
        if (got > 0) filled += static_cast<std::size_t>(got);
    }
    return true;
}

/// What a test leaves unsent must not fill the link during the next.
void prepare_for_blocks(int socket) {
    const int on = 1;
    ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    reset_on_close(socket);
}

/// Returns how long both ends together have been kept from a CPU so far; nothing if the block has not come back.
std::optional<std::chrono::nanoseconds> send_round_trip(int socket, std::string& block, Duration timeout) {
    const TimePoint deadline = Clock::now() + timeout;
    std::string partners(cpu_wait_digits, ' ');
    if (write_all(socket, block, deadline) != 0 || !fill_from(socket, block, deadline) ||
        !fill_from(socket, partners, deadline))
        return std::nullopt;
    return time_kept_from_cpu() + std::chrono::nanoseconds{parse_integer(trim(partners)).value_or(0)};
}

std::int64_t rate_of_round_trip(std::chrono::nanoseconds time) {
    return std::int64_t{timed_block_bytes} * 2 * 8 * 1'000'000'000 / std::max<std::int64_t>(time.count(), 1000);
}

}  // namespace

LinkResult measure_link(const SocketAddress& partner) {
    using enum LinkResult::Outcome;
    const UniqueFd socket = begin_connect(partner);
    if (!socket || !becomes_ready(socket.get(), POLLOUT, Clock::now() + 3s) || connect_error(socket.get()) != 0)
        return {unreachable};
    prepare_for_blocks(socket.get());
    std::string first(first_block_bytes, 'x');
    std::string block(timed_block_bytes, 'x');
    auto kept_before = send_round_trip(socket.get(), first, first_block_timeout);
    if (!kept_before) return {stalled};

    const std::int64_t least = rate_of_round_trip(timed_block_timeout);
    LinkResult result{too_slow_to_measure, least, least};
    const TimePoint end = Clock::now() + measuring_time;
    // The first block also opens TCP's window, so there are at least two.
    for (int count = 0; count < most_timed_blocks && (count < 2 || Clock::now() < end); ++count) {
        const TimePoint began = Clock::now();
        const auto kept = send_round_trip(socket.get(), block, timed_block_timeout);
        if (!kept) break;
        const auto took = Clock::now() - began;
        result = {measured, std::max(result.rate, rate_of_round_trip(took)),
                  std::max(result.rate_if_idle, rate_of_round_trip(took - (*kept - *kept_before)))};
        kept_before = kept;
    }
    return result;
}

void echo_for_partner(int listener) {
    if (!becomes_ready(listener, POLLIN, Clock::now() + first_block_timeout)) return;
    const UniqueFd socket{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
    if (!socket) return;
    prepare_for_blocks(socket.get());
    std::string first(first_block_bytes, 'x');
    std::string later(timed_block_bytes, 'x');
    for (int count = 0; count <= most_timed_blocks + 1; ++count) {
        std::string& block = count == 0 ? first : later;
        const TimePoint deadline = Clock::now() + first_block_timeout;
        if (!fill_from(socket.get(), block, deadline) || write_all(socket.get(), block, deadline) != 0) return;
        write_all(socket.get(), fmt::format("{:{}}", time_kept_from_cpu().count(), cpu_wait_digits), deadline);
    }
}

}  // namespace dlaunch
