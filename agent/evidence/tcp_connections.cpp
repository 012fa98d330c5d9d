#include "agent/evidence/tcp_connections.hpp"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "agent/evidence/process_status.hpp"
#include "common/net/address.hpp"
#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_connections = 16;
constexpr std::string_view established = "01";

std::uint32_t from_hex(std::string_view digits) {
    std::uint32_t number = 0;
    std::from_chars(digits.begin(), digits.end(), number, 16);
    return number;
}

Address address_of(int family, const void* raw) {
    std::array<char, INET6_ADDRSTRLEN> address{};
    ::inet_ntop(family, raw, address.data(), address.size());
    return Address::parse(address.data()).value_or(Address{});
}

/// As a link in /proc/PID/fd has it.
std::string socket_name(const auto& inode) { return fmt::format("socket:[{}]", inode); }

/// The kernel makes each part of its reply as the one before is read.
std::vector<inet_diag_msg> read_socket_dump(int netlink) {
    std::vector<inet_diag_msg> sockets;
    std::string part(32U << 10U, '\0');
    for (ssize_t got = 0; (got = ::recv(netlink, part.data(), part.size(), MSG_DONTWAIT)) > 0;) {
        nlmsghdr header{};
        for (std::size_t at = 0; at + sizeof header + sizeof(inet_diag_msg) <= static_cast<std::size_t>(got);
             at += std::max<std::size_t>(NLMSG_ALIGN(header.nlmsg_len), sizeof header)) {
            std::memcpy(&header, &part[at], sizeof header);
            if (header.nlmsg_type == SOCK_DIAG_BY_FAMILY)
                std::memcpy(&sockets.emplace_back(), &part[at + sizeof header], sizeof(inet_diag_msg));
        }
    }
    return sockets;
}

/// As in "0100007F:1F90": the address in 32-bit words of the host's byte order, and the port.
SocketAddress parse_socket(std::string_view text) {
    const std::size_t digits = std::min<std::size_t>(text.find(':'), 32);
    std::array<std::uint32_t, 4> raw{};
    for (std::size_t word = 0; 8 * word < std::min(digits, text.size()); ++word)
        raw[word] = from_hex(text.substr(8 * word, 8));
    return {address_of(digits == 8 ? AF_INET : AF_INET6, raw.data()),
            static_cast<std::uint16_t>(from_hex(text.substr(text.find(':') + 1)))};
}

/// The columns of /proc/net/tcp.
enum TcpColumn : std::size_t {
    near_end = 1,
    far_end = 2,
    tcp_state = 3,
    retransmissions = 6,
    unanswered_probes = 8,
    socket_inode = 9
};

/// One end of each connection whose row passes the test.
template <class Test>
Connections find_connections(TcpColumn end, const Test& test) {
    Connections connections;
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        for (const std::string& line : split(read_file(table, 64U << 20U).value_or(""), '\n')) {
            const std::vector<std::string> row = words(line);
            if (row.size() > socket_inode && test(row))
                connections[socket_name(row[socket_inode])] = parse_socket(row[end]).text();
        }
    }
    return connections;
}

}  // namespace

Connections connections_to(std::uint16_t port) {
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

Connections retransmitting_connections() {
    // One lost packet is ordinary. Three in a row take more than a second.
    constexpr std::uint32_t least_tries = 3;
    return find_connections(far_end, [&](const std::vector<std::string>& row) {
        // What cannot even be sent is tried again as a probe. Those to a peer that only does not read are answered.
        return row[tcp_state] == established &&
               (from_hex(row[retransmissions]) >= least_tries || parse_integer(row[unanswered_probes]) >= least_tries);
    });
}

Connections listeners_on(std::uint16_t port) {
    // /proc/net/tcp would go through all of the node's connections.
    const UniqueFd netlink{::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)};
    Connections listeners;
    for (const std::uint8_t family : {std::uint8_t{AF_INET}, std::uint8_t{AF_INET6}}) {
        struct Request {
            nlmsghdr header;
            inet_diag_req_v2 body;
        };
        const Request request{{.nlmsg_len = sizeof(Request),
                               .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                               .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                              {.sdiag_family = family,
                               .sdiag_protocol = IPPROTO_TCP,
                               .idiag_states = 1U << TCP_LISTEN,
                               .id = {.idiag_sport = htons(port)}}};
        if (!netlink || ::send(netlink.get(), &request, sizeof request, 0) < 0) return {};
        for (const inet_diag_msg& socket : read_socket_dump(netlink.get())) {
            const SocketAddress address{address_of(family, &socket.id.idiag_src), ntohs(socket.id.idiag_sport)};
            if (address.port == port) listeners[socket_name(socket.idiag_inode)] = address.text();
        }
    }
    return listeners;
}

bool hold_all(const std::vector<pid_t>& processes, Connections connections) {
    for (const pid_t pid : processes) {
        if (connections.empty()) break;
        for (const std::string& target : list_descriptors(pid)) connections.erase(target);
    }
    return connections.empty();
}

std::vector<std::string> connections_of(const std::vector<pid_t>& processes, const Connections& connections) {
    std::vector<std::string> own;
    for (const pid_t pid : processes) {
        for (const std::string& target : list_descriptors(pid)) {
            const auto found = connections.find(target);
            if (found != connections.end() && own.size() < most_connections &&
                std::ranges::count(own, found->second) == 0)
                own.push_back(found->second);
        }
    }
    return own;
}

}  // namespace dlaunch
