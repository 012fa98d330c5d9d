#include <sys/socket.h>

#include "agent/ssh/tunnel.hpp"
#include "common/net/dial.hpp"
#include "common/os/await.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// The two ends of a tunnel, with the session between them.
struct JoinedTunnels {
    void pass(Tunnel& receiver, const SessionMessage& message) {
        if (const auto* data = std::get_if<ChannelData>(&message)) carried += data->bytes.size();
        in_flight.emplace_back(&receiver, message);
        delivery.soon([this] {
            for (const auto& [end, sent] : std::exchange(in_flight, {})) end->receive(sent);
        });
    }

    EventLoop loop;
    Timer delivery{loop};
    std::vector<std::pair<Tunnel*, SessionMessage>> in_flight;
    std::size_t carried = 0;
    Tunnel near{loop, [this](const SessionMessage& message) { pass(far, message); }};
    Tunnel far{loop, [this](const SessionMessage& message) { pass(near, message); }};
};

Stream::Handlers collect_into(std::string& text, Callback closed) {
    return {.data =
                [&text](std::string_view bytes) {
                    text += bytes;
                    return bytes.size();
                },
            .closed = [closed = std::move(closed)](const Transfer&) { closed(); }};
}

Async<> dial_and_stop(EventLoop& loop, DialPlan plan, Dialed& result) {
    result = co_await dial(loop, std::move(plan));
    loop.stop();
}

}  // namespace

TEST_CASE("a channel that nobody reads holds up no other, and loses nothing when it is closed") {
    JoinedTunnels ends;
    std::string much;
    for (int number = 0; much.size() < 4'000'000; ++number) much += std::to_string(number);
    Stream flood{ends.loop, ends.near.attach(1)};
    Stream stalled{ends.loop, ends.far.attach(1)};
    std::string unused;
    Stream::Handlers flooding = collect_into(unused, [] {});
    flooding.drained = [&] { ::shutdown(flood.socket(), SHUT_WR); };
    flood.start(flooding);
    flood.send(much);

    for (ChannelId channel = 2; channel < 100; ++channel) {
        write_all(ends.near.attach(channel).get(), "heartbeat");
        Stream other{ends.loop, ends.far.attach(channel)};
        std::string heard;
        other.start(collect_into(heard, [&] { ends.loop.stop(); }));
        ends.loop.run();
        REQUIRE(heard == "heartbeat");
    }
    CHECK(ends.carried >= Tunnel::window_bytes);
    CHECK(ends.carried < much.size() / 2);

    std::string arrived;
    stalled.start(collect_into(arrived, [&] { ends.loop.stop(); }));
    ends.loop.run();
    CHECK((arrived == much));
}

TEST_CASE("a call takes the tunnel as soon as its targets have failed, or long before a silent one times out") {
    EventLoop loop;
    const UniqueFd silent = listen_on({Address::loopback(), 0});
    Coroutine dialling{loop};
    Dialed dialed;
    bool tunnel_tried = false;
    DialPlan plan{.timeout = 24h, .tunnel = [&] {
                      tunnel_tried = true;
                      loop.stop();
                      return UniqueFd{};
                  }};
    SECTION("nothing to call") { plan.tunnel_delay = 24h; }
    SECTION("no answer") { plan.targets = {local_address(silent.get())}; }
    dialling.start(dial_and_stop(loop, plan, dialed));
    loop.run();
    CHECK(tunnel_tried);
}
