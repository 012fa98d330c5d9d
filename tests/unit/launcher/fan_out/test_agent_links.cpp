#include <fcntl.h>

#include "launcher/fan_out/agent_links.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// Takes one write and then no more, until it is told to go on. Each write stops the loop.
class StalledReader final : public OutputSink {
public:
    explicit StalledReader(EventLoop& loop) : loop_{loop} {}

    void write(int /*rank*/, Channel /*channel*/, std::string_view bytes, std::string_view /*prefix*/) override {
        text += bytes;
        loop_.stop();
    }
    void say(const std::string& /*text*/) override {}
    void show_count(const std::string& /*text*/, bool /*fleeting*/) override {}
    [[nodiscard]] bool congested(Channel /*channel*/) const override { return stalled_; }
    void go_on() {
        stalled_ = false;
        notify_drained();
    }

    std::string text;

private:
    EventLoop& loop_;
    bool stalled_ = true;
};

}  // namespace

TEST_CASE("a link whose reader has only just gone on is not taken for an idle one") {
    EventLoop loop;
    StalledReader reader{loop};
    LinkTable table;
    AgentLinks links{reader,
                     {.opened = [&](AgentLinkId link) { table.add(link); },
                      .frame =
                          [&](AgentLinkId link, std::string_view body) {
                              table.output_arrived();
                              links.print(link, std::get<Output>(decode_launch(body).value_or(Heartbeat{})));
                          },
                      .paused = [&](AgentLinkId link) { table.paused(link); },
                      .resumed = [&] { table.all_resumed(); }}};
    auto [near_end, far_end] = make_socket_pair();
    REQUIRE(::fcntl(near_end.get(), F_SETFL, O_NONBLOCK) == 0);
    links.adopt(std::make_unique<Link>(loop, std::move(near_end)));
    write_all(far_end.get(), encode_launch(Output{.bytes = "first\n"}) + encode_launch(Output{.bytes = "last\n"}));

    loop.run();
    CHECK(table.take_activity());
    CHECK(table.take_activity());

    reader.go_on();
    CHECK(reader.text == "first\n");
    CHECK(table.take_activity());

    loop.run();
    CHECK(reader.text == "first\nlast\n");
    CHECK(table.take_activity());
    CHECK_FALSE(table.take_activity());
}
