#include "common/etcd/etcd_url.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/net/address.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_etcd_urls = 16;
constexpr std::size_t longest_host_name = 253;

bool is_plain_host(std::string_view host) {
    constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz0123456789.-_";
    return Address::parse(host) ||
           (host.size() <= longest_host_name && lower_case(host).find_first_not_of(letters) == std::string::npos);
}

EtcdUrl parse_etcd_url(std::string_view text, std::string_view source, bool tls_by_default) {
    // First, so that no message repeats a password.
    if (contains(text, "@")) reject_input("{}: a URL of etcd takes no user or password; use a certificate", source);

    EtcdUrl url{.tls = tls_by_default};
    std::string_view rest = text;
    if (const std::size_t end = rest.find("://"); end != std::string_view::npos) {
        const std::string scheme = lower_case(rest.substr(0, end));
        if (scheme != "http" && scheme != "https")
            reject_input("{}: {} must begin with http:// or https://", source, quote(text));
        url.tls = scheme == "https";
        rest.remove_prefix(end + 3);
    }
    if (rest.ends_with('/')) rest.remove_suffix(1);
    const auto endpoint = Endpoint::parse(rest);
    if (!endpoint || endpoint->port == 0 || !is_plain_host(endpoint->host))
        reject_input("{}: {} is not a URL of etcd, such as http://HOST:2379", source, quote(text));
    url.host = endpoint->host;
    url.port = endpoint->port.value_or(url.port);
    return url;
}

}  // namespace

std::string EtcdUrl::text() const { return fmt::format("{}://{}", tls ? "https" : "http", host_and_port(host, port)); }

std::vector<EtcdUrl> parse_etcd_urls(std::string_view text, std::string_view source, bool tls_by_default) {
    const std::vector<std::string> pieces = split(text, ',');
    if (pieces.size() > most_etcd_urls)
        reject_input("{} names {} members of etcd; the most is {}", source, pieces.size(), most_etcd_urls);
    std::vector<EtcdUrl> urls;
    for (const std::string& piece : pieces) {
        EtcdUrl url = parse_etcd_url(trim(piece), source, tls_by_default);
        if (std::ranges::count(urls, url) == 0) urls.push_back(std::move(url));
    }
    return urls;
}

}  // namespace dlaunch
