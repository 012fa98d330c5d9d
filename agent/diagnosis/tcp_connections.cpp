#include "agent/diagnosis/tcp_connections.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "common/net/address.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_connections = 16;

std::uint32_t from_hex(std::string_view digits) {
    std::uint32_t number = 0;
    std::from_chars(digits.begin(), digits.end(), number, 16);
    return number;
}

/// As in "0100007F:1F90": the address in 32-bit words of the host's byte order, and the port.
SocketAddress parse_socket(std::string_view text) {
    const std::size_t digits = std::min<std::size_t>(text.find(':'), 32);
    std::array<std::uint32_t, 4> raw{};
    for (std::size_t word = 0; 8 * word < std::min(digits, text.size()); ++word)
        raw[word] = from_hex(text.substr(8 * word, 8));
    std::array<char, INET6_ADDRSTRLEN> address{};
    ::inet_ntop(digits == 8 ? AF_INET : AF_INET6, raw.data(), address.data(), address.size());
    return {Address::parse(address.data()).value_or(Address{}),
            static_cast<std::uint16_t>(from_hex(text.substr(text.find(':') + 1)))};
}

/// The columns of /proc/net/tcp.
enum TcpColumn : std::size_t { near_end = 1, far_end = 2, tcp_state = 3, retransmissions = 6, socket_inode = 9 };

/// One end of each connection whose row passes the test.
template <class Test>
Connections find_connections(TcpColumn end, const Test& test) {
    Connections connections;
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        for (const std::string& line : split(read_file(table, 64U << 20U).value_or(""), '\n')) {
            const std::vector<std::string> row = words(line);
            if (row.size() > socket_inode && test(row))
                connections[fmt::format("socket:[{}]", row[socket_inode])] = parse_socket(row[end]).text();
        }
    }
    return connections;
}

}  // namespace

Connections connections_to(std::uint16_t port) {
    constexpr std::string_view established = "01";
    return find_connections(near_end, [&](const std::vector<std::string>& row) {
        return row[tcp_state] == established && parse_socket(row[far_end]).port == port;
    });
}

Connections unanswered_connections() {
    constexpr std::string_view syn_sent = "02";
    return find_connections(far_end, [&](const std::vector<std::string>& row) {
        return row[tcp_state] == syn_sent && from_hex(row[retransmissions]) >= 2;
    });
}

std::vector<std::string> connections_of(const std::vector<pid_t>& processes, const Connections& connections) {
    std::vector<std::string> own;
    for (const pid_t pid : processes) {
        for (const std::string& fd : list_folder(fmt::format("/proc/{}/fd", pid))) {
            const auto found = connections.find(read_link(fmt::format("/proc/{}/fd/{}", pid, fd)).native());
            if (found != connections.end() && own.size() < most_connections &&
                std::ranges::count(own, found->second) == 0)
                own.push_back(found->second);
        }
    }
    return own;
}

}  // namespace dlaunch
