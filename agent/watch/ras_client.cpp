#include "agent/watch/ras_client.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "agent/evidence/tcp_connections.hpp"
#include "agent/watch/ras_report.hpp"
#include "common/net/socket.hpp"
#include "common/os/readiness.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::uint16_t default_ras_port = 28028;
/// The kernel may have picked a rank that is stopped. It picks anew for the next connection.
constexpr Duration greeting_timeout = 500ms;
constexpr std::size_t longest_greeting = 200;

bool send_command(int socket, std::string_view text) {
    return ::send(socket, text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text);
}

/// Reads that many lines, or for 0 to the end. Nothing if it is too late or too long.
std::optional<std::string> receive_reply(int socket, int lines, std::size_t limit, TimePoint deadline) {
    std::string reply;
    std::array<char, 16384> chunk{};
    while (lines == 0 || std::ranges::count(reply, '\n') < lines) {
        if (Clock::now() >= deadline || !becomes_ready(socket, POLLIN, deadline)) return std::nullopt;
        const ssize_t got = ::recv(socket, chunk.data(), chunk.size(), 0);
        if (got == 0 && lines == 0) break;
        if (got <= 0 || reply.size() + static_cast<std::size_t>(got) > limit) return std::nullopt;
        reply.append(chunk.data(), static_cast<std::size_t>(got));
    }
    return reply;
}

}  // namespace

std::optional<std::uint16_t> ras_port(const Environment& environment) {
    if (lookup(environment, "NCCL_RAS_ENABLE") == "0") return std::nullopt;
    const std::optional<std::string> address = lookup(environment, "NCCL_RAS_ADDR");
    return address ? Endpoint::parse(*address).value_or(Endpoint{}).port : default_ras_port;
}

std::optional<SocketAddress> find_ras(std::uint16_t port, const std::vector<pid_t>& processes) {
    const Connections listeners = listeners_on(port);
    if (listeners.empty() || !hold_all(processes, listeners)) return std::nullopt;
    const auto address = Address::parse(Endpoint::parse(listeners.begin()->second).value_or(Endpoint{}).host);
    if (!address) return std::nullopt;
    if (!address->is_wildcard()) return SocketAddress{*address, port};
    return SocketAddress{address->is_v4() ? Address::loopback() : Address::parse("::1").value_or(*address), port};
}

RasAnswer ask_ras(std::uint16_t port, const std::vector<pid_t>& processes, bool may_crash, TimePoint deadline) {
    while (Clock::now() < deadline) {
        const std::optional<SocketAddress> server = find_ras(port, processes);
        if (!server) break;
        const TimePoint greeted_by = std::min(deadline, Clock::now() + greeting_timeout);
        const UniqueFd socket = begin_connect(*server);
        // Another job may have begun to listen in between.
        if (!socket || !becomes_ready(socket.get(), POLLOUT, greeted_by) || !find_ras(port, processes) ||
            !send_command(socket.get(), "TIMEOUT 2\nSET FORMAT json\n"))
            break;
        const std::optional<std::string> greeting = receive_reply(socket.get(), 2, longest_greeting, greeted_by);
        if (!greeting && Clock::now() >= greeted_by) continue;
        if (!greeting || !greeting->starts_with("OK\n")) break;

        RasAnswer answer{*greeting == "OK\nOK\n" ? RasAnswer::Form::json : RasAnswer::Form::text};
        if ((answer.form == RasAnswer::Form::json || may_crash) && send_command(socket.get(), "VERBOSE STATUS\n"))
            answer.report = receive_reply(socket.get(), 0, largest_ras_report, deadline).value_or("");
        return answer;
    }
    return {};
}

}  // namespace dlaunch
