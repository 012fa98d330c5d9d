#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// Where one member of an etcd cluster takes clients.
struct EtcdUrl {
    std::string host;
    std::uint16_t port = 2379;
    bool tls = false;

    [[nodiscard]] std::string text() const;
    bool operator==(const EtcdUrl&) const = default;
};

/// Reads [http:// or https://]HOST[:PORT], several with commas between them. One without a scheme has TLS if
/// `tls_by_default`. Throws a Failure that begins with `source`, the name of the option.
[[nodiscard]] std::vector<EtcdUrl> parse_etcd_urls(std::string_view text, std::string_view source,
                                                   bool tls_by_default = false);

}  // namespace dlaunch
