#include <sys/socket.h>

#include "agent/rendezvous/daemon_finder.hpp"
#include "common/os/descriptor.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// What comes of an agent's search for the daemon on this port: "found", or why it was refused.
std::string search(EventLoop& loop, std::uint16_t port, const Features& needs) {
    const AgentSpec spec{
        .job_id = "job",
        .rendezvous = {.hosting = Rendezvous::Hosting::elsewhere, .hosts = {"127.0.0.1"}, .ports = {port}},
        .needs = needs};
    std::string outcome;
    const auto end_with = [&](std::string text) {
        outcome = std::move(text);
        loop.stop();
    };
    DaemonFinder finder{
        loop,
        spec,
        std::nullopt,
        nullptr,
        {.found = [&](std::unique_ptr<Link>, const Welcome&) { end_with("found"); },
         .failed = [&](const std::string& why,
                       DialFailure failure) { end_with(failure == DialFailure::refused ? why : "would try again"); }}};
    finder.find();
    loop.run();
    return outcome;
}

/// A stand-in for release 0.1.0's daemon, which welcomes a client whatever it needs.
std::string search_for_released_daemon(const Features& needs) {
    EventLoop loop;
    const UniqueFd listening = listen_on({Address::loopback(), 0});
    UniqueFd client;
    Watch watch{loop, listening.get()};
    watch.when_readable([&] {
        client.reset(::accept4(listening.get(), nullptr, nullptr, SOCK_CLOEXEC));
        write_all(client.get(), std::string_view{"\x04\0\0\0\x02\x02\x02\x02", 8});
    });
    return search(loop, local_address(listening.get()).port, needs);
}

/// A real server, which itself asks `server_needs` of its clients, as a launcher does of its agents.
std::string search_for_own_server(const Features& needs, const Features& server_needs = {}) {
    EventLoop loop;
    Server server{loop, listen_on({Address::loopback(), 0}), std::nullopt, [](const std::string&) {}};
    std::unique_ptr<Link> link;
    server.offer(Service::membership, [&](Client client) {
        if (!client.require(server_needs)) return;
        link = client.welcome();
        link->start(job_frame_limit, {.frame = [](std::string_view) {}, .closed = [](const Transfer&) {}});
    });
    return search(loop, server.address().port, needs);
}

}  // namespace

TEST_CASE("a job that needs nothing new joins the release's daemon") {
    CHECK(search_for_released_daemon({}) == "found");
}

TEST_CASE("a job is told what an older daemon lacks, where, and what to do") {
    const std::string why = search_for_released_daemon({"optional-messages"});
    CHECK(mentions(why, "this job needs 'optional-messages', which the older release on 127.0.0.1 lacks"));
    CHECK(mentions(why, "upgrade dlaunch and rendezvousd there"));
}

TEST_CASE("this build meets a need for its own features, and names only the others") {
    CHECK(search_for_own_server(own_features()) == "found");
    const std::string why = search_for_own_server({"optional-messages", "later"});
    CHECK(mentions(why, fmt::format("needs 'later', which the older release on {} lacks", this_host())));
}

TEST_CASE("a server may need features of its clients") {
    CHECK(search_for_own_server({}, own_features()) == "found");
    CHECK(mentions(search_for_own_server({}, {"later"}), "needs 'later', which the older release on 127.0.0.1 lacks"));
}
