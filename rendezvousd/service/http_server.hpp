#pragma once

#include <memory>

#include "common/net/address.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/thread_callback.hpp"

namespace dlaunch {

struct HttpPages {
    std::string metrics;
    /// Empty if the daemon is healthy.
    std::string trouble;
};

/// Serves /metrics and /healthz from a thread of its own, and so can say that the loop does not answer.
class HttpServer {
public:
    /// `describe` runs on the loop.
    HttpServer(EventLoop& loop, UniqueFd listening, std::function<HttpPages()> describe);
    ~HttpServer();
    HttpServer(const HttpServer&) = delete;
    HttpServer& operator=(const HttpServer&) = delete;

    struct State;

private:
    std::unique_ptr<State> state_;
};

}  // namespace dlaunch
