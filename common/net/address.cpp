#include "common/net/address.hpp"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>

#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t v4_offset = 12;
constexpr Address::Bytes v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
    if (text.find('\0') != std::string_view::npos) return std::nullopt;
    Address address = any_v4();
    if (::inet_pton(AF_INET, std::string{text}.c_str(), &address.bytes_[v4_offset]) == 1) return address;

    const std::size_t percent = text.find('%');
    if (::inet_pton(AF_INET6, std::string{text.substr(0, percent)}.c_str(), address.bytes_.data()) != 1) {
        return std::nullopt;
    }
    if (percent != std::string_view::npos) {
        address.scope_ = ::if_nametoindex(std::string{text.substr(percent + 1)}.c_str());
    }
    return address;
}

Address Address::loopback() {
    Address address = any_v4();
    address.bytes_[v4_offset] = 127;
    address.bytes_.back() = 1;
    return address;
}

Address Address::any_v4() {
    Address address;
    address.bytes_ = v4_prefix;
    return address;
}

bool Address::is_v4() const { return std::equal(bytes_.begin(), bytes_.begin() + v4_offset, v4_prefix.begin()); }

bool Address::is_loopback() const {
    return is_v4() ? bytes_[v4_offset] == 127 : std::memcmp(bytes_.data(), &in6addr_loopback, bytes_.size()) == 0;
}

bool Address::is_link_local() const {
    if (is_v4()) return bytes_[v4_offset] == 169 && bytes_[v4_offset + 1] == 254;
    return bytes_[0] == 0xfe && (bytes_[1] & 0xc0U) == 0x80;
}

bool Address::is_wildcard() const { return *this == Address{} || *this == any_v4(); }

std::string Address::text() const {
    std::array<char, INET6_ADDRSTRLEN> buffer{};
    ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes_[is_v4() ? v4_offset : 0], buffer.data(), buffer.size());
    return buffer.data();
}

std::optional<SocketAddress> SocketAddress::from(const sockaddr* raw) {
    SocketAddress result;
    if (raw->sa_family == AF_INET) {
        sockaddr_in v4{};
        std::memcpy(&v4, raw, sizeof v4);
        result = {Address::any_v4(), ntohs(v4.sin_port)};
        std::memcpy(&result.address.bytes_[v4_offset], &v4.sin_addr, sizeof v4.sin_addr);
    } else if (raw->sa_family == AF_INET6) {
        sockaddr_in6 v6{};
        std::memcpy(&v6, raw, sizeof v6);
        std::memcpy(result.address.bytes_.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
        result.address.scope_ = v6.sin6_scope_id;
        result.port = ntohs(v6.sin6_port);
    } else {
        return std::nullopt;
    }
    return result;
}

unsigned SocketAddress::store_in(sockaddr_storage& raw) const {
    if (address.is_v4()) {
        sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
        std::memcpy(&v4.sin_addr, &address.bytes_[v4_offset], sizeof v4.sin_addr);
        std::memcpy(&raw, &v4, sizeof v4);
        return sizeof v4;
    }
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = address.scope_};
    std::memcpy(&v6.sin6_addr, address.bytes_.data(), sizeof v6.sin6_addr);
    std::memcpy(&raw, &v6, sizeof v6);
    return sizeof v6;
}

std::string SocketAddress::text() const { return host_and_port(address.text(), port); }

std::optional<Cidr> Cidr::parse(std::string_view text) {
    const std::size_t slash = text.find('/');
    const auto base = Address::parse(text.substr(0, slash));
    if (!base) return std::nullopt;
    const std::int64_t width = base->is_v4() ? 32 : 128;
    const auto bits = slash == std::string_view::npos ? width : parse_integer(text.substr(slash + 1));
    if (!bits || *bits < 0 || *bits > width) return std::nullopt;
    Cidr network;
    network.base_ = *base;
    network.bits_ = static_cast<unsigned>(*bits + 128 - width);
    return network;
}

bool Cidr::contains(const Address& address) const {
    if (address.is_v4() != base_.is_v4()) return false;
    for (unsigned bit = 0; bit < bits_; ++bit) {
        const unsigned differing = address.bytes()[bit / 8] ^ base_.bytes()[bit / 8];
        if ((differing & (0x80U >> (bit % 8))) != 0) return false;
    }
    return true;
}

std::optional<Endpoint> Endpoint::parse(std::string_view text) {
    if (Address::parse(text)) return Endpoint{std::string{text}, std::nullopt};

    std::string_view host = text.substr(0, text.find(':'));
    std::string_view rest = text.substr(host.size());
    if (text.starts_with('[')) {
        const std::size_t close = text.find(']');
        if (close == std::string_view::npos) return std::nullopt;
        host = text.substr(1, close - 1);
        rest = text.substr(close + 1);
        if (!Address::parse(host)) return std::nullopt;
    }
    if (host.empty() || host.find_first_of(" \t\r\n/") != std::string_view::npos) return std::nullopt;
    if (rest.empty()) return Endpoint{std::string{host}, std::nullopt};

    const auto port = rest.starts_with(':') ? parse_integer(rest.substr(1)) : std::nullopt;
    if (!port || *port < 0 || *port > UINT16_MAX) return std::nullopt;
    return Endpoint{std::string{host}, static_cast<std::uint16_t>(*port)};
}

std::string host_and_port(std::string_view host, std::uint16_t port) {
    return host.find(':') == std::string_view::npos ? fmt::format("{}:{}", host, port)
                                                    : fmt::format("[{}]:{}", host, port);
}

bool names_loopback(std::string_view host) {
    const auto address = Address::parse(host);
    return address ? address->is_loopback() : lower_case(host) == "localhost";
}

}  // namespace dlaunch
