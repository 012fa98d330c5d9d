#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

struct sockaddr;
struct sockaddr_storage;

namespace dlaunch {

/// An IP address. IPv4 is kept in its IPv6-mapped form, so dual-stack sockets compare equal to plain ones.
class Address {
public:
    using Bytes = std::array<std::uint8_t, 16>;

    /// The IPv6 wildcard, "::".
    Address() = default;

    /// Numeric only; never asks a resolver. A link-local address may end in %interface.
    [[nodiscard]] static std::optional<Address> parse(std::string_view text);
    [[nodiscard]] static Address loopback();
    [[nodiscard]] static Address any_v4();

    [[nodiscard]] bool is_v4() const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] bool is_link_local() const;
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] const Bytes& bytes() const { return bytes_; }
    [[nodiscard]] std::string text() const;

    bool operator==(const Address& other) const { return bytes_ == other.bytes_; }
    std::strong_ordering operator<=>(const Address& other) const { return bytes_ <=> other.bytes_; }

private:
    friend struct SocketAddress;
    Bytes bytes_{};
    std::uint32_t scope_ = 0;
};

struct SocketAddress {
    Address address;
    std::uint16_t port = 0;

    /// Empty for families other than IPv4 and IPv6.
    [[nodiscard]] static std::optional<SocketAddress> from(const sockaddr* raw);
    /// Returns the length used.
    unsigned store_in(sockaddr_storage& raw) const;
    [[nodiscard]] std::string text() const;
};

/// A network such as 10.0.0.0/8. A bare address is a network of one.
class Cidr {
public:
    [[nodiscard]] static std::optional<Cidr> parse(std::string_view text);
    [[nodiscard]] bool contains(const Address& address) const;

private:
    Address base_;
    unsigned bits_ = 0;
};

/// HOST, HOST:PORT, [IPV6]:PORT or a bare IPv6 address, as a user types it.
struct Endpoint {
    std::string host;
    std::optional<std::uint16_t> port;

    [[nodiscard]] static std::optional<Endpoint> parse(std::string_view text);
    bool operator==(const Endpoint&) const = default;
};

[[nodiscard]] std::string host_and_port(std::string_view host, std::uint16_t port);

/// True for "localhost" and loopback addresses, without asking a resolver.
[[nodiscard]] bool names_loopback(std::string_view host);

}  // namespace dlaunch
