#include "common/os/descriptor.hpp"
#include "common/protocol/frame.hpp"
#include "rendezvousd/server/users.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// One user's links, whose far ends read nothing.
struct BacklogScene {
    BacklogScene() { users.configure({.insecure = true}); }

    Link& connect(Service service) {
        auto [near_end, far_end] = make_socket_pair();
        far_ends.push_back(std::move(far_end));
        Client client{std::make_unique<Link>(loop, std::move(near_end)), {.service = service}};
        REQUIRE(users.admit(client));
        Link& link = *links.emplace_back(std::move(client.link));
        link.start(SIZE_MAX, {.frame = [](std::string_view) {},
                              .closed =
                                  [this, &link](const Transfer&) {
                                      severed.push_back(&link);
                                      loop.stop();
                                  }});
        return link;
    }

    EventLoop loop;
    std::vector<std::string> warnings;
    Users users{[this](const std::string& line) { warnings.push_back(line); }};
    std::vector<UniqueFd> far_ends;
    std::vector<std::unique_ptr<Link>> links;
    std::vector<Link*> severed;
};

}  // namespace

TEST_CASE_METHOD(BacklogScene, "past a user's limit on unread messages, the link that holds the most is severed") {
    constexpr std::size_t mebibyte = 1U << 20U;
    users.limit_backlogs(8 * mebibyte);
    connect(Service::store).send(std::string(9 * mebibyte, 'x'));
    Link& largest = connect(Service::control);
    largest.send(std::string(7 * mebibyte, 'x'));
    CHECK(warnings.empty());

    connect(Service::membership).send(std::string(3 * mebibyte, 'x'));
    REQUIRE(warnings.size() == 1);
    loop.run();
    CHECK(severed == std::vector{&largest});
}

TEST_CASE_METHOD(BacklogScene, "a message that has not wholly arrived counts against its user's limit") {
    users.limit_backlogs(10'000);
    Link& link = connect(Service::membership);
    std::string frame(20'000, 'x');
    seal_frame(frame);
    frame.pop_back();
    write_all(far_ends.back().get(), frame);
    loop.run();
    CHECK(severed == std::vector{&link});
    CHECK(warnings.size() == 1);
}
