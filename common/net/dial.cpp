#include "common/net/dial.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <list>

#include "common/failure.hpp"
#include "common/os/await.hpp"

namespace dlaunch {

namespace {

/// Many round trips on a cluster's network, yet little to lose when an address drops packets.
constexpr Duration head_start = 50ms;

std::string explain_connect_error(int error, Duration timeout) {
    if (error == ECANCELED)
        return fmt::format("no answer in {}, as when a firewall drops packets to that port", describe(timeout));
    if (error == EHOSTUNREACH || error == EACCES || error == EPERM)
        return fmt::format("{}, as when a firewall rejects the port or the host is down", error_text(error));
    return error_text(error);
}

/// Connects the socket. Returns 0 or an errno, which is ECANCELED after the timeout.
Async<int> connect_socket(EventLoop& loop, UniqueFd& socket, SocketAddress target, Duration timeout) {
    using Protocol = boost::asio::generic::stream_protocol;
    sockaddr_storage raw{};
    const unsigned length = target.store_in(raw);
    const Protocol::endpoint endpoint{&raw, length};

    boost::system::error_code error;
    Protocol::socket connecting{loop.context()};
    if (connecting.assign(endpoint.protocol(), socket.get(), error)) co_return error.value();
    socket.release();
    Timer deadline{loop};
    deadline.after(timeout, [&connecting] { connecting.cancel(); });
    co_await connecting.async_connect(endpoint, boost::asio::redirect_error(boost::asio::use_awaitable, error));
    co_await stop_if_cancelled();
    socket.reset(connecting.release());
    co_return error.value();
}

/// Says hello, and leaves the link paused after the answer. Without a welcome, `error` says why.
Async<std::optional<Welcome>> greet(EventLoop& loop, Link& link, const DialPlan& plan, DialError& error) {
    Notification answered{loop};
    std::optional<Greeting> answer;
    std::optional<Transfer> ending;
    // With its own copy: when another target has won, the plan goes before this link does.
    const auto hear = [&, hello = plan.hello](std::string_view body) {
        answer = decode_answer(body, hello, error.target ? error.target->address.text() : "the far end of ssh");
        link.stream().pause();
        answered.notify();
    };
    const auto closed = [&](const Transfer& why) {
        ending = why;
        answered.notify();
    };
    link.start(greeting_frame_limit, {.frame = hear, .closed = closed});
    link.send(fmt::format("{}{}", plan.key ? "" : plain_preamble, encode_own_hello(plan.hello)));
    Timer deadline{loop};
    deadline.after(plan.timeout, [&answered] { answered.notify(); });
    co_await answered.wait();

    if (answer && std::holds_alternative<Welcome>(*answer)) co_return std::get<Welcome>(*answer);
    if (answer && std::holds_alternative<Refusal>(*answer)) {
        error.text = printable(std::get<Refusal>(*answer).reason, 1000);
        error.refused = true;
    } else if (ending && ending->status == Transfer::Status::key_refused) {
        error.text = std::string{key_refused_advice} + ending->error;
        error.refused = true;
    } else if (ending) {
        error.text = fmt::format("no greeting from dlaunch there ({})", ending->error);
        error.hung_up = true;
    } else if (deadline.pending()) {
        error.text = "another kind of server answers there";
    } else {
        error.text = fmt::format("connected, but no greeting came in {}", describe(plan.timeout));
    }
    co_return std::nullopt;
}

/// Adds the link on a connected socket to `result`, unless another was quicker; or else an error.
Async<> open_link(EventLoop& loop, const DialPlan& plan, UniqueFd socket, std::optional<SocketAddress> target,
                  Dialed& result) {
    std::unique_ptr<Transport> transport = plan.key ? plan.key->secure_client(socket.get()) : nullptr;
    auto link = std::make_unique<Link>(loop, std::move(socket), std::move(transport));
    DialError error{target};
    const std::optional<Welcome> welcome = co_await greet(loop, *link, plan, error);
    if (!welcome) {
        result.errors.push_back(std::move(error));
    } else if (!result.link) {
        result.welcome = *welcome;
        result.route = route_of(link->stream().socket());
        result.route.tunnelled = !target;
        result.link = std::move(link);
    }
}

Async<> dial_target(EventLoop& loop, const DialPlan& plan, SocketAddress target, Dialed& result) {
    UniqueFd socket = open_socket(target.address, plan.source);
    int cause = errno;
    if (socket) cause = co_await connect_socket(loop, socket, target, plan.timeout);
    if (cause != 0) {
        result.errors.push_back(
            {.target = target, .text = explain_connect_error(cause, plan.timeout), .hung_up = cause == ECONNRESET});
        co_return;
    }
    co_await open_link(loop, plan, std::move(socket), target, result);
}

Async<> dial_tunnel(EventLoop& loop, const DialPlan& plan, Notification& targets_failed, Dialed& result) {
    co_await targets_failed.wait(Clock::now() + plan.tunnel_delay);
    UniqueFd socket = plan.tunnel();
    if (!socket) {
        const int cause = errno;
        result.errors.push_back({std::nullopt, error_text(cause)});
        co_return;
    }
    co_await open_link(loop, plan, std::move(socket), std::nullopt, result);
}

Async<> notify_after(Async<> body, Notification& ended) {
    co_await std::move(body);
    ended.notify();
}

}  // namespace

Async<Dialed> dial(EventLoop& loop, DialPlan plan) {
    Dialed result;
    Notification one_ended{loop};
    Notification targets_failed{loop};
    std::list<Coroutine> attempts;
    if (plan.tunnel)
        attempts.emplace_back(loop).start(notify_after(dial_tunnel(loop, plan, targets_failed, result), one_ended));
    for (const SocketAddress& target : plan.targets) {
        attempts.emplace_back(loop).start(notify_after(dial_target(loop, plan, target, result), one_ended));
        co_await one_ended.wait(Clock::now() + head_start);
        if (result.link) break;
    }
    while (!result.link && result.errors.size() < attempts.size()) {
        if (result.errors.size() == plan.targets.size()) targets_failed.notify();
        co_await one_ended.wait();
    }
    co_return result;
}

bool DialError::nobody_listens() const { return text == error_text(ECONNREFUSED); }

std::string describe(const std::vector<DialError>& errors) {
    // A refusal says the most, so it comes first.
    std::vector<std::string> lines;
    for (const bool refused : {true, false}) {
        for (const DialError& error : errors) {
            if (error.refused == refused)
                lines.push_back(fmt::format("{}: {}", error.target ? error.target->text() : "through ssh", error.text));
        }
    }
    lines.resize(std::min<std::size_t>(lines.size(), 3));
    return join(lines, "; ");
}

}  // namespace dlaunch
