#include "common/net/name_lookup.hpp"

#include <netdb.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <list>

#include "common/os/await.hpp"
#include "common/text.hpp"

namespace dlaunch {

namespace {

void add_address(const Address& address, Resolution& resolution) {
    if (std::ranges::count(resolution.addresses, address) == 0) resolution.addresses.push_back(address);
}

/// In the C library's words, which are the ones that people find advice on.
std::string explain_lookup_error(const boost::system::error_code& error) {
    if (error == boost::asio::error::host_not_found) return ::gai_strerror(EAI_NONAME);
    if (error == boost::asio::error::host_not_found_try_again) return ::gai_strerror(EAI_AGAIN);
    return error.message();
}

struct Lookups {
    Resolution found;
    std::size_t unanswered = 0;
    Notification answered;
};

Async<> add_lookup(EventLoop& loop, std::string host, Lookups& lookups) {
    const Resolution one = co_await look_up(loop, host);
    if (one.addresses.empty()) lookups.found.error = fmt::format("cannot resolve {}: {}", quote(host), one.error);
    for (const Address& address : one.addresses) add_address(address, lookups.found);
    --lookups.unanswered;
    lookups.answered.notify();
}

}  // namespace

Resolution resolve(const std::string& host) {
    if (const auto numeric = Address::parse(host)) return {{*numeric}, {}};
    using boost::asio::ip::tcp;
    boost::asio::io_context context;
    boost::system::error_code error;
    Resolution resolution;
    for (const auto& entry : tcp::resolver{context}.resolve(host, "0", tcp::resolver::numeric_service, error)) {
        const tcp::endpoint endpoint = entry.endpoint();
        if (const auto found = SocketAddress::from(endpoint.data())) add_address(found->address, resolution);
    }
    if (error) resolution.error = explain_lookup_error(error);
    return resolution;
}

Resolution resolve_within(const std::string& host, Duration timeout) {
    EventLoop loop;
    Resolution result{{}, "the resolver does not answer"};
    BlockingCall call{loop};
    call.start([host] { return resolve(host); },
               [&](Resolution found) {
                   result = std::move(found);
                   loop.stop();
               });
    Timer deadline{loop};
    deadline.after(timeout, [&] { loop.stop(); });
    loop.run();
    return result;
}

Async<Resolution> look_up(EventLoop& loop, std::string host) {
    if (Address::parse(host)) co_return resolve(host);
    const std::function<Resolution()> work = [host] { return resolve(host); };
    co_return co_await run_blocking(loop, work);
}

Async<Resolution> look_up_all(EventLoop& loop, std::vector<std::string> hosts) {
    Lookups lookups{{}, hosts.size(), Notification{loop}};
    std::list<Coroutine> coroutines;
    for (const std::string& host : hosts) coroutines.emplace_back(loop).start(add_lookup(loop, host, lookups));
    for (TimePoint deadline = never; lookups.unanswered > 0 && Clock::now() < deadline;) {
        co_await lookups.answered.wait(deadline);
        if (!lookups.found.addresses.empty()) deadline = std::min(deadline, Clock::now() + 1s);
    }
    co_return lookups.found;
}

}  // namespace dlaunch
