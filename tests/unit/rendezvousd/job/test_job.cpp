#include <algorithm>
#include <csignal>

#include "rendezvousd/job/job.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

Member member_on(const std::string& host, int members, std::optional<int> node_rank = {}, int ranks = 1) {
    Member member{{.agent = host,
                   .host = host,
                   .members = members,
                   .node_rank = node_rank,
                   .ranks = ranks,
                   .heartbeat_timeout = 30s,
                   .join_timeout = 10min}};
    member.route.peer.address = *Address::parse(fmt::format("10.0.0.{}", host.substr(1)));
    return member;
}

/// A job, and what each of its links has been sent.
struct Scene {
    explicit Scene(bool standing = false) : job{standing} {}

    void add(Member member) { job.join(links++, std::move(member), now); }
    void from(LinkId link, const JobMessage& message) { job.receive(link, message, now); }

    void from_all(const JobMessage& message) {
        for (LinkId link = 0; link < links; ++link) from(link, message);
    }

    void admission(Duration time) {
        now += time;
        if (job.next_deadline() <= now) job.advance_to(now);
    }

    template <class Message>
    std::vector<Message> sent(LinkId link) {
        for (Envelope& envelope : job.take_outbox()) history.push_back(std::move(envelope));
        std::vector<Message> messages;
        for (const Envelope& envelope : history) {
            if (const auto* message = std::get_if<Message>(&envelope.message);
                message != nullptr && envelope.link == link) {
                messages.push_back(*message);
            }
        }
        return messages;
    }

    void prepare(int attempt = 0) {
        from_all(StoreOpened{attempt, 1234, "token", "127.0.0.1"});
        from_all(Probed{attempt, 0, {""}});
    }

    void start_two(int max_restarts = 0) {
        for (const int rank : {0, 1}) {
            Member member = member_on(fmt::format("n{}", rank + 1), 2, rank);
            member.join.max_restarts = max_restarts;
            add(member);
        }
        prepare();
    }

    Job job;
    TimePoint now = TimePoint{} + 1h;
    LinkId links = 0;
    std::vector<Envelope> history;
};

}  // namespace

TEST_CASE("hosts are ordered by their numbers, in whatever order they arrive") {
    std::vector<std::pair<std::string, int>> arrivals{{"n10", 1}, {"n2", 4}, {"n9", 2}};
    const std::map<std::string, int> first_rank{{"n2", 0}, {"n9", 4}, {"n10", 6}};
    for (bool more = true; more; more = std::ranges::next_permutation(arrivals).found) {
        Scene scene;
        for (const auto& [host, ranks] : arrivals) scene.add(member_on(host, 3, {}, ranks));
        scene.prepare();
        for (LinkId link = 0; link < 3; ++link) {
            const Round round = scene.sent<Round>(link).at(0);
            CHECK(round.placement.first_rank == first_rank.at(arrivals[link].first));
            CHECK(round.placement.world_size == 7);
            CHECK(round.master_address == "10.0.0.2");
            CHECK(round.ranks_per_node == "4,2,1");
        }
    }
}

TEST_CASE("tasks that are dealt round the nodes keep their ranks") {
    Scene scene;
    for (int rank = 0; rank < 5; ++rank) {
        Member member = member_on(fmt::format("n{}", rank % 2 + 1), 5);
        member.join.agent = std::to_string(rank);
        member.join.task = Task{rank};
        scene.add(member);
    }
    scene.prepare();
    const Placement placement = scene.sent<Round>(3).at(0).placement;
    CHECK(std::vector{placement.first_rank, placement.node_rank, placement.first_local_rank, placement.local_world_size,
                      placement.nodes} == std::vector{3, 1, 1, 2, 2});
}

TEST_CASE("no rank starts until every node has reached the same address") {
    Scene scene;
    Member first = member_on("n1", 2, 0);
    first.join.addresses = {"172.17.0.1", "10.0.0.1", "10.9.0.1"};
    scene.add(first);
    scene.add(member_on("n2", 2, 1));
    scene.from(0, StoreOpened{0, 1234});
    scene.from(0, Probed{0, 0, {""}});
    scene.from(1, Probed{0, 0, {"10.0.0.1:1234: dropped"}});
    REQUIRE(scene.sent<Probe>(1).back().addresses == Strings{"172.17.0.1", "10.9.0.1"});
    scene.from(0, Probed{0, 1, {"", ""}});
    CHECK(scene.sent<Round>(0).empty());

    SECTION("one works") {
        scene.from(1, Probed{0, 1, {"refused", ""}});
        CHECK(scene.sent<Round>(0).at(0).master_address == "10.9.0.1");
    }
    SECTION("none works") {
        scene.from(1, Probed{0, 1, {"refused", "dropped"}});
        CHECK(mentions(scene.sent<Verdict>(0).at(0).reason, "from n2 to 10.0.0.1:1234: dropped"));
    }
}

TEST_CASE("a rank that only lost its peer is not blamed, even if it exits first") {
    Scene scene;
    scene.start_two();
    scene.from(0, RankFailed{.rank = 0, .exit_code = 1, .lost_peer = true});
    CHECK(scene.sent<Stop>(1).empty());

    SECTION("the culprit follows") {
        scene.from(1, RankFailed{.rank = 1, .exit_code = 42});
        scene.from_all(Ended{});
        CHECK(scene.sent<Verdict>(0).at(0).exit_code == 42);
    }
    SECTION("nobody follows") {
        scene.admission(3s);
        CHECK(scene.sent<Stop>(1).size() == 1);
        scene.from_all(Ended{});
        CHECK(scene.sent<Verdict>(1).at(0).exit_code == 1);
    }
}

TEST_CASE("a stop wins over a failure, is passed on once, and is never restarted") {
    Scene scene;
    scene.start_two(5);
    scene.from(1, RankFailed{.rank = 1, .signal = SIGTERM});
    scene.from_all(StopRequest{.signal = SIGTERM, .host = "n1"});
    CHECK(scene.sent<Stop>(0).size() == 1);
    scene.from_all(Ended{});
    CHECK(mentions(scene.sent<Verdict>(0).at(0).reason, "stopped by SIGTERM"));
}

TEST_CASE("the next attempt waits for every node, and ignores news of the last") {
    Scene scene;
    scene.start_two(1);
    scene.from(1, RankFailed{.exit_code = 3});
    scene.from(1, Ended{});
    scene.from(1, Ended{});
    CHECK(scene.sent<OpenStore>(0).size() == 1);
    scene.from(0, Ended{});
    scene.prepare(1);
    CHECK(scene.sent<Round>(1).at(1).restarts == 1);
    scene.from(1, RankFailed{.attempt = 0, .exit_code = 3});
    scene.from_all(Ended{1});
    CHECK(scene.sent<Verdict>(0).at(0).exit_code == 0);
}

TEST_CASE("a silent node is lost at its deadline and not before") {
    Scene scene{GENERATE(false, true)};
    scene.start_two();
    for (int beat = 0; beat < 4; ++beat) {
        scene.admission(7499ms);
        scene.from(0, Heartbeat{});
    }
    CHECK(scene.sent<Stop>(0).empty());
    scene.admission(4ms);
    scene.from(0, Ended{});
    CHECK(mentions(scene.sent<Verdict>(0).at(0).reason, "lost node 1, n2"));
}

TEST_CASE("a standing daemon that hears nobody blames itself") {
    Scene scene{true};
    scene.start_two();
    CHECK_FALSE(scene.sent<Round>(0).at(0).fenced);
    scene.job.link_closed(0, false, scene.now);
    scene.admission(1h);
    scene.add(member_on("n1", 2, 0));
    CHECK(scene.sent<Round>(2).size() == 1);
    scene.admission(10s);
    scene.from(1, Heartbeat{});
    scene.from_all(Ended{});
    CHECK(scene.sent<Verdict>(2).at(0).exit_code == 0);
}

TEST_CASE("numbers out of bounds cost only the agent that sent them") {
    Scene scene;
    scene.add(member_on("n1", 2, 0));
    for (const Member& bad :
         {member_on("n2", 2, 2), member_on("n2", 2, -1), member_on("n2", 0), member_on("n2", 2, 1, 1 << 30)}) {
        scene.add(bad);
        CHECK(scene.sent<Verdict>(scene.links - 1).at(0).exit_code == 2);
    }
    CHECK_FALSE(scene.job.verdict());
}

TEST_CASE("a library is moved only if its own choice cannot work") {
    const auto stranded = [](const std::string& first, const std::string& second) {
        Member a = member_on("n1", 2);
        Member b = member_on("n2", 2);
        a.join.library_addresses = {first};
        b.join.library_addresses = {second};
        return !LibraryCheck{{&a, &b}}.stranded().empty();
    };
    CHECK_FALSE(stranded("10.1.0.1", "10.2.0.1"));
    CHECK_FALSE(stranded("", ""));
    CHECK(stranded("172.17.0.1", "172.17.0.1"));
    CHECK(stranded("10.1.0.1", "127.0.1.1"));
    CHECK(stranded("fe80::1", "fe80::2"));
    CHECK(stranded("10.1.0.1", "fd00::2"));
}
