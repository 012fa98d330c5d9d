#pragma once

#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "common/etcd/etcd_url.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// PEM files, each of which may be left out.
struct TlsFiles {
    /// The authority that signed the servers' certificates. Without it, the system's authorities are trusted.
    std::filesystem::path authority;
    /// What the client shows a server that asks. The key may be in the certificate's file.
    std::filesystem::path certificate;
    std::filesystem::path key;

    [[nodiscard]] bool any() const { return !authority.empty() || !certificate.empty() || !key.empty(); }
    bool operator==(const TlsFiles&) const = default;
};

/// A request got no whole answer. The server may have carried it out all the same.
struct HttpError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct HttpReply {
    unsigned status = 0;
    std::string body;
};

/// Posts JSON to one member of etcd, over a connection that it keeps. It blocks.
class HttpClient {
public:
    /// Throws a Failure if the URL has TLS and a file cannot be used.
    HttpClient(EtcdUrl url, const TlsFiles& files);
    ~HttpClient();
    HttpClient(HttpClient&&) noexcept;
    HttpClient& operator=(HttpClient&&) noexcept;

    /// Throws an HttpError, at the deadline at the latest.
    [[nodiscard]] HttpReply post(std::string_view path, const std::string& body, std::size_t most_reply_bytes,
                                 TimePoint deadline);
    [[nodiscard]] const EtcdUrl& url() const;

private:
    class Connection;
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace dlaunch
