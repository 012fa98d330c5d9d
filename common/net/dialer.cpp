#include "common/net/dialer.hpp"

#include <algorithm>
#include <utility>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Many round trips on a cluster's network, yet little to lose when an address drops packets.
constexpr Duration head_start = 50ms;

std::string explain_connect_error(int error) {
    if (error == EHOSTUNREACH || error == EACCES || error == EPERM) {
        return fmt::format("{}, as when a firewall rejects the port or the host is down", error_text(error));
    }
    return error_text(error);
}

}  // namespace

Dialer::Dialer(EventLoop& loop, DialPlan plan, std::function<void(Dialed)> done)
    : loop_{loop}, plan_{std::move(plan)}, done_{std::move(done)}, stagger_{loop}, deadline_{loop} {
    stagger_.soon([this] { call_next(); });
}

void Dialer::call_next() {
    if (next_target_ == plan_.targets.size()) {
        if (calls_.empty()) finish();
        return;
    }
    const auto call = calls_.emplace(calls_.end());
    call->target = plan_.targets[next_target_++];
    call->socket = begin_connect(call->target, plan_.source);
    if (!call->socket) {
        fail(call, explain_connect_error(errno));
        return;
    }
    call->connecting.emplace(loop_, call->socket.get()).when_writable([this, call] { greet(call); });
    stagger_.after(head_start, [this] { call_next(); });
    deadline_.after(plan_.timeout, [this] { time_out(); });
}

void Dialer::greet(CallRef call) {
    call->connecting.reset();
    const int socket = call->socket.get();
    if (const int error = connect_error(socket); error != 0) {
        fail(call, explain_connect_error(error));
        return;
    }
    call->link =
        std::make_unique<Link>(loop_, std::move(call->socket), plan_.key ? plan_.key->secure_client(socket) : nullptr);
    call->link->start(greeting_frame_limit, {.frame = [this, call](std::string_view body) { hear(call, body); },
                                             .closed =
                                                 [this, call](const Transfer& why) {
                                                     if (why.status == Transfer::Status::key_refused) {
                                                         fail(call, std::string{key_refused_advice}, true);
                                                     } else {
                                                         fail(call,
                                                              fmt::format("no greeting from dlaunch there ({})", why.error));
                                                     }
                                                 }});
    call->link->send(fmt::format("{}{}", plan_.key ? "" : plain_preamble, encode_greeting(plan_.hello)));
}

void Dialer::hear(CallRef call, std::string_view body) {
    const auto answer = decode_greeting(body);
    if (const auto* welcome = answer ? std::get_if<Welcome>(&*answer) : nullptr) {
        result_.welcome = *welcome;
        result_.route = route_of(call->link->stream().socket());
        result_.link = std::move(call->link);
        finish();
    } else if (const auto* refusal = answer ? std::get_if<Refusal>(&*answer) : nullptr) {
        fail(call, printable(refusal->reason, 1000), true);
    } else {
        fail(call, "another kind of server answers there");
    }
}

void Dialer::fail(CallRef call, std::string text, bool refused) {
    result_.errors.push_back({call->target, std::move(text), refused});
    calls_.erase(call);
    stagger_.soon([this] { call_next(); });
}

void Dialer::time_out() {
    const std::string waited = describe(plan_.timeout);
    while (!calls_.empty()) {
        fail(calls_.begin(), calls_.front().link
                                 ? fmt::format("connected, but no greeting came in {}", waited)
                                 : fmt::format("no answer in {}, as when a firewall drops packets to that port", waited));
    }
}

void Dialer::finish() {
    calls_.clear();
    stagger_.cancel();
    deadline_.cancel();
    std::exchange(done_, nullptr)(std::move(result_));
}

bool DialError::nobody_listens() const { return text == error_text(ECONNREFUSED); }

std::string describe(const std::vector<DialError>& errors) {
    // A refusal says the most, so it comes first.
    std::vector<std::string> lines;
    for (const bool refused : {true, false}) {
        for (const DialError& error : errors) {
            if (error.refused == refused) lines.push_back(fmt::format("{}: {}", error.target.text(), error.text));
        }
    }
    lines.resize(std::min<std::size_t>(lines.size(), 3));
    return join(lines, "; ");
}

}  // namespace dlaunch
