#include <csignal>
#include <numeric>

#include "launcher/roles/role_lifecycle.hpp"
#include "launcher/roles/role_placement.hpp"
#include "launcher/roles/role_plan.hpp"
#include "tests/unit/catch.hpp"

namespace dlaunch {
namespace {

using Words = std::vector<std::string>;

struct Wish {
    std::optional<int> nodes;
    std::optional<int> gpus;
    int gpus_per_rank = 1;
    bool oversubscribe = false;
};

/// Places roles on nodes a, b, c... with these numbers of GPUs. Each role's result reads like "a01 b0".
Words place(const std::vector<int>& gpus, const std::vector<Wish>& wishes) {
    std::vector<SharedNode> nodes;
    nodes.reserve(gpus.size());
    for (const int count : gpus) nodes.push_back({std::string(1, static_cast<char>('a' + nodes.size())), count});
    std::vector<RoleRequest> roles;
    for (const Wish& wish : wishes) {
        RoleRequest role{fmt::format("r{}", roles.size()), {}, wish.nodes, wish.gpus_per_rank, wish.oversubscribe};
        for (std::size_t node = 0; node < nodes.size(); ++node) {
            std::vector<int> all(static_cast<std::size_t>(gpus[node]));
            std::iota(all.begin(), all.end(), 0);
            role.offers.push_back({node, all, wish.gpus});
        }
        roles.push_back(role);
    }
    Words placed;
    for (const std::vector<NodeShare>& shares : place_roles(roles, nodes)) {
        Words parts;
        for (const NodeShare& share : shares) {
            parts.push_back(nodes[share.offer].name);
            for (const int gpu : share.gpus) parts.back() += std::to_string(gpu);
        }
        placed.push_back(join(parts, " "));
    }
    return placed;
}

TEST_CASE("roles take nodes and GPUs in order") {
    CHECK(place({4}, {{1, 1}, {1, 2}, {}}) == Words{"a0", "a12", "a3"});
    CHECK(place({2, 2, 2}, {{2}, {}}) == Words{"a01 b01", "c01"});
    CHECK(place({2, 2}, {{1, 1}, {1, 1}, {1, 1}}) == Words{"a0", "b0", "a1"});
    CHECK(place({2, 2}, {{{}, 1}, {{}, 1}}) == Words{"a0 b0", "a1 b1"});
    CHECK(place({0, 0, 0}, {{2, 4}, {}, {1}}) == Words{"a b", "c", "a"});
}

TEST_CASE("small roles share a node where a large one needs a whole one") {
    CHECK(place({4, 4}, {{1, 1}, {1, 1}, {1, 4}}) == Words{"a0", "a1", "b0123"});
}

TEST_CASE("a role without GPUs takes none from others, and a role with GPUs avoids nodes without") {
    CHECK(place({2, 2}, {{1, {}, 0}, {}}) == Words{"a", "a01 b01"});
    CHECK(place({0, 2}, {{1}, {1, {}, 0}}) == Words{"b01", "a"});
}

TEST_CASE("a role leaves the GPUs that make no whole rank") {
    CHECK(place({5}, {{{}, {}, 2}, {}}) == Words{"a0123", "a4"});
}

TEST_CASE("a role that may oversubscribe takes the free GPUs first") {
    CHECK(place({3}, {{1, 2}, {1, 2, 1, true}, {1, {}, 1, true}, {1, 9, 1, true}}) ==
          Words{"a01", "a20", "a012", "a012"});
}

TEST_CASE("too few GPUs for roles are counted") {
    const std::string failure = failure_of([] { return place({4, 4}, {{2, 3}, {2, 2}}); });
    CHECK(mentions(failure, "role r1 needs 2 GPUs on each of 2 nodes, but a has 1 free of 4, b has 1 free of 4\n"));
    CHECK(mentions(failure, "the job needs 10 GPUs, and its nodes have 8; r0 takes 6\n"));
}

TEST_CASE("a service takes limits on silence only from its own table") {
    TemporaryFolder folder;
    const std::string path = folder.write("job.toml", R"(command = "x"
        hang-timeout = 5
        roles.worker = {}
        roles.idle = {service = true}
        roles.busy = {service = true, hang-timeout = 5})");
    const RolesPlan plan = plan_roles(read_command_line({"--job", path}, {}), {.host = "a"});
    CHECK(plan.roles.at(0).plan.spec.hang_timeout == 5s);
    CHECK(plan.roles.at(1).plan.spec.hang_timeout == 0s);
    CHECK(plan.roles.at(1).plan.spec.stall_warning == 0s);
    CHECK(plan.roles.at(2).plan.spec.hang_timeout == 5s);
}

/// A job with a trainer, a sampler and a service, whose actions read like "stop 1".
struct RolesScene {
    explicit RolesScene(int max_restarts = 0)
        : lifecycle{{{"trainer", false, {42}}, {"sampler"}, {"server", true}}, max_restarts} {
        lifecycle.survey_ended({}, now);
        REQUIRE(actions() == Words{"start"});
    }

    Words actions() {
        using namespace role_lifecycle;
        Words names;
        for (const Action& action : lifecycle.take_actions()) {
            if (std::holds_alternative<StartRoles>(action)) names.emplace_back("start");
            if (const auto* said = std::get_if<Note>(&action)) note = said->text;
            if (const auto* stop = std::get_if<StopRole>(&action))
                names.push_back(fmt::format("{} {}", stop->request.kill ? "kill" : "stop", stop->role));
            if (const auto* finish = std::get_if<Finish>(&action)) {
                names.push_back(fmt::format("exit {}", finish->verdict.exit_code));
                reason = finish->verdict.reason;
            }
        }
        return names;
    }

    Words end(std::size_t role, const Verdict& verdict = {}, bool has_run = true) {
        lifecycle.role_ended(role, {verdict, has_run}, now);
        return actions();
    }

    Words fail_trainer(const Verdict& verdict, bool has_run = true) {
        end(0, verdict, has_run);
        end(1, stopped);
        return end(2, stopped);
    }

    static Verdict crash(int code, const std::string& exception = "") {
        return {code, "rank 0 failed", {Culprit{.exit_code = code, .evidence = {.exception = exception}}}};
    }

    Verdict stopped{143, "stopped by SIGTERM"};
    TimePoint now;
    RoleLifecycle lifecycle;
    std::string reason;
    std::string note;
};

TEST_CASE("a service is stopped after the last other role, and may die of that as it likes") {
    RolesScene job;
    CHECK(job.end(1).empty());
    CHECK(job.end(0) == Words{"stop 2"});
    CHECK(job.end(2, RolesScene::crash(143)) == Words{"exit 0"});
    CHECK(job.lifecycle.outcome_of(2) == "stopped");
}

TEST_CASE("a service that had failed before it was stopped fails the job") {
    RolesScene job;
    job.end(0);
    job.end(1);
    CHECK(job.end(2, RolesScene::crash(3)) == Words{"exit 3"});
    CHECK(job.reason == "role server: rank 0 failed");
}

TEST_CASE("roles start again only when all have ended, and as often as allowed") {
    RolesScene job{1};
    CHECK(job.end(1, RolesScene::crash(3)) == Words{"stop 0", "stop 2"});
    CHECK(job.end(0, job.stopped).empty());
    CHECK(job.end(2, job.stopped) == Words{"start"});
    CHECK(job.lifecycle.restarts() == 1);
    CHECK(job.fail_trainer(RolesScene::crash(4)) == Words{"exit 4"});
}

TEST_CASE("roles start again only after a program's own failure") {
    RolesScene job{5};
    SECTION("a listed code") { CHECK(job.fail_trainer(RolesScene::crash(42)) == Words{"exit 42"}); }
    SECTION("a lost node") { CHECK(job.fail_trainer({125, "lost a"}) == Words{"exit 125"}); }
    SECTION("nodes that never came") { CHECK(job.fail_trainer({124, "waited"}, false) == Words{"exit 124"}); }
    SECTION("a role that was stopped by itself") { CHECK(job.fail_trainer(job.stopped) == Words{"exit 143"}); }
    SECTION("a hang") { CHECK(job.fail_trainer({124, "hung"}) == Words{"start"}); }
}

TEST_CASE("roles that keep failing at once pause, and a stop ends the pause") {
    RolesScene job{5};
    job.fail_trainer(RolesScene::crash(3));
    CHECK(job.fail_trainer(RolesScene::crash(3)).empty());
    REQUIRE(job.lifecycle.next_deadline() > job.now);
    SECTION("its end") {
        job.lifecycle.advance_to(job.lifecycle.next_deadline());
        CHECK(job.actions() == Words{"start"});
    }
    SECTION("a stop") {
        job.lifecycle.stop_requested({SIGINT}, job.now);
        CHECK(job.actions() == Words{"exit 130"});
        CHECK(job.lifecycle.next_deadline() == never);
    }
}

TEST_CASE("a role that only lost its peer is not blamed, even if it ends first") {
    RolesScene job;
    job.end(0, RolesScene::crash(1, "ConnectionResetError"));
    job.end(1, RolesScene::crash(7, "ValueError: a bad Connection"));
    CHECK(job.end(2, job.stopped) == Words{"exit 7"});
    CHECK(job.reason == "role sampler: rank 0 failed; role trainer failed too (rank 0 failed: ConnectionResetError)");
}

TEST_CASE(
    "a role that was already failing when it was told to stop has failed, and one that died of the signal has not") {
    RolesScene job;
    job.now += 10s;
    job.end(0, RolesScene::crash(1));
    job.now += 2s;
    Verdict late = RolesScene::crash(7);
    late = {143, "stopped by SIGTERM; also, " + late.reason, late.details};
    job.lifecycle.role_ended(2, {late, true, 2s}, job.now);
    job.lifecycle.role_ended(1, {late, true, 3s}, job.now);
    CHECK(job.actions() == Words{"exit 7"});
    CHECK(job.reason == "role sampler: rank 0 failed; role trainer failed too (rank 0 failed)");
}

TEST_CASE("a service that loses its peer has failed only if the others do not finish soon") {
    RolesScene job;
    job.end(0);
    CHECK(job.end(2, RolesScene::crash(1, "ConnectionResetError: by peer")).empty());
    CHECK(job.note.starts_with("service server has lost a connection (rank 0 failed: ConnectionResetError"));
    SECTION("a restart is asked for meanwhile") {
        CHECK(job.lifecycle.restart_requested("login", job.now));
        CHECK(job.end(1, job.stopped).back() == "start");
    }
    SECTION("they do") { CHECK(job.end(1) == Words{"exit 0"}); }
    SECTION("they do not") {
        job.lifecycle.advance_to(job.now + 10s);
        CHECK(job.actions() == Words{"stop 1"});
        CHECK(job.end(1, job.stopped) == Words{"exit 1"});
    }
}

TEST_CASE("a stop while roles are ending prevents a restart, and a second Ctrl-C kills") {
    RolesScene job{5};
    job.end(0, RolesScene::crash(3));
    job.end(1, job.stopped);
    job.lifecycle.stop_requested({SIGINT}, job.now);
    CHECK(job.actions().empty());
    job.lifecycle.stop_requested({SIGINT, true}, job.now);
    CHECK(job.actions() == Words{"kill 2"});
    CHECK(job.end(2, job.stopped) == Words{"exit 130"});
    CHECK(mentions(job.reason, "; also, role trainer: rank 0 failed"));
}

TEST_CASE("a stop during the survey starts no role") {
    RoleLifecycle lifecycle{{{"trainer"}}, 0};
    lifecycle.stop_requested({SIGTERM}, {});
    lifecycle.survey_ended({}, {});
    CHECK(std::get<role_lifecycle::Finish>(lifecycle.take_actions().at(0)).verdict.exit_code == 143);
    CHECK(lifecycle.outcome_of(0) == "not started");
}

}  // namespace
}  // namespace dlaunch
