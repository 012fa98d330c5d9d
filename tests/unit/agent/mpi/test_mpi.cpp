#include "agent/mpi/mpi_roll_call.hpp"
#include "agent/mpi/pmi1_server.hpp"
#include "agent/mpi/pmix_service.hpp"
#include "agent/node/library_network.hpp"
#include "common/failure.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// Ranks 1 and 2 of three, on the second node.
struct Pmi1Scene {
    std::string ask(int rank, std::string_view bytes) {
        REQUIRE(server.receive(rank, bytes));
        return std::exchange(replies[rank], {});
    }

    std::map<int, std::string> replies;
    std::string brought;
    std::function<void(std::string)> end_fence;
    std::optional<int> abort_code;
    Pmi1Server server{{.size = 3, .first_rank = 1, .own_ranks = 2, .runs = {{0, 1, 1}, {1, 1, 2}}},
                      [this](int rank, const std::string& line) { replies[rank] += line; },
                      {.initialized = [](int /*rank*/) {},
                       .aborted = [this](int /*rank*/, int code) { abort_code = code; },
                       .fence =
                           [this](std::string bytes, std::function<void(std::string)> done) {
                               brought = std::move(bytes);
                               end_fence = std::move(done);
                           }}};
};

}  // namespace

TEST_CASE("PMI-1 answers a line however it is cut, and only as version 1.1") {
    Pmi1Scene scene;
    CHECK(scene.ask(1, "cmd=init pmi_ver").empty());
    CHECK(scene.ask(1, "sion=1 pmi_subversion=2 \ncmd=get_universe_size\n") ==
          "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\ncmd=universe_size size=3\n");
    CHECK(scene.ask(2, "cmd=init pmi_version=2 pmi_subversion=0\n").ends_with("rc=-1\n"));
    CHECK(scene.ask(1, "cmd=get kvsname=a key=PMI_process_mapping\n").ends_with("value=(vector,(0,1,1),(1,1,2))\n"));
    CHECK(scene.ask(1, "cmd=abort exitcode=7 message=two words\n").empty());
    CHECK(scene.abort_code == 7);
}

TEST_CASE("a PMI-1 barrier shares the keys of all nodes, once all ranks here are in it") {
    Pmi1Scene scene;
    CHECK(contains(scene.ask(1, "cmd=put kvsname=a key=-k#1 value=a=$b\ncmd=barrier_in\ncmd=barrier_in\n"), "rc=0"));
    CHECK(contains(scene.ask(2, "cmd=get kvsname=a key=far\n"), "rc=-1"));
    CHECK(!scene.end_fence);
    CHECK(scene.ask(2, "cmd=barrier_in\n").empty());
    scene.end_fence("far away\n" + scene.brought);
    CHECK(scene.ask(1, "cmd=get key=far\n") == "cmd=barrier_out\ncmd=get_result rc=0 msg=success value=away\n");
    CHECK(scene.ask(2, "cmd=get key=-k#1\n").ends_with("value=a=$b\n"));
}

TEST_CASE("PMI-1 refuses keys and values past its limits") {
    Pmi1Scene scene;
    const auto is_taken = [&](std::size_t key, std::size_t value) {
        const std::string line =
            fmt::format("cmd=put key={} value={}\n", std::string(key, 'k'), std::string(value, 'v'));
        return scene.server.receive(1, line) && contains(std::exchange(scene.replies[1], {}), "rc=0");
    };
    CHECK(!is_taken(65, 1));
    CHECK(!is_taken(0, 1));
    CHECK(!is_taken(1, 1025));
    std::size_t taken = 0;
    while (is_taken(64, 1024)) ++taken;
    CHECK(taken == Pmi1Server::most_put_bytes / (64 + 1024 + 2));
}

TEST_CASE("each world's store has a name of its own, which does not give the world's away") {
    const auto store_of = [](const std::string& world) {
        std::string reply;
        Pmi1Server server{{.name = world}, [&](int /*rank*/, const std::string& line) { reply = line; }, {}};
        CHECK(server.receive(0, "cmd=get_my_kvsname\n"));
        return reply;
    };
    CHECK(store_of("first") != store_of("second"));
    CHECK(!contains(store_of("first"), "first"));
}

TEST_CASE("a process mapping that would not fit a line is left out") {
    CHECK(describe_process_mapping(std::vector(200, RankRun{0, 2, 1})).empty());
    CHECK(describe_process_mapping({{0, 12288, 8}}) == "(vector,(0,12288,8))");
}

TEST_CASE("PMIx is told of every node, and of this one by its name") {
    MpiWorld world{.size = 5, .first_rank = 2, .own_ranks = 2, .runs = {{0, 2, 2}, {2, 1, 1}}};
    CHECK(describe_pmix_job(world).node_map == fmt::format("pmix[dlaunch-node-0,{},dlaunch-node-2]", this_host()));
    CHECK(describe_pmix_job(world).rank_map == "pmix[0-1;2-3;4-4]");
    world.runs.clear();
    CHECK_THROWS_AS(describe_pmix_job(world), Failure);
}

TEST_CASE("a rank that has left is missed only while another is in a world that it never entered") {
    MpiRollCall roll_call{4, 2};
    CHECK(roll_call.initialized(4));
    CHECK(roll_call.absent() == std::vector{5});
    CHECK(!roll_call.initialized(5));
    for (const int rank : {4, 5}) roll_call.finalized(rank);
    CHECK(!roll_call.exited(5));
    CHECK(!roll_call.take_one_that_left());

    CHECK(roll_call.initialized(4));
    CHECK(roll_call.take_one_that_left() == 5);
    CHECK(!roll_call.take_one_that_left());
    CHECK(roll_call.exited(4));
}

TEST_CASE("steering MPI leaves InfiniBand and the user's choices alone") {
    CHECK(steer_mpi("eth1", {}, false).at("UCX_NET_DEVICES") == "eth1");
    CHECK(steer_mpi("eth1", {{"OMPI_MCA_btl_tcp_if_exclude", "lo"}, {"FI_TCP_IFACE", "eth0"}}, true) ==
          Environment{{"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "eth1"}});
}
