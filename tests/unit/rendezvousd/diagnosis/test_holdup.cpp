#include "rendezvousd/diagnosis/holdup.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/diagnosis/traces.hpp"

using namespace dlaunch;

namespace {

/// "missing 2", "network", or "nothing".
std::string verdict_of(const std::optional<Holdup>& holdup) {
    const std::optional<WatchFinding> finding = holdup.value_or(Holdup{}).finding;
    if (!finding) return "nothing";
    return std::string{trim(fmt::format("{} {}", name_of(finding->kind), number_ranges(finding->ranks)))};
}

std::string verdict_of(const TracedJob& job) { return verdict_of(compare_collectives(job.status, 1min)); }

WatchFinding finding_of(const TracedJob& job) {
    return compare_collectives(job.status, 1min).value_or(Holdup{}).finding.value_or(WatchFinding{});
}

int culprit_of(const std::optional<Holdup>& holdup) {
    return holdup.value_or(Holdup{}).culprit.value_or(Culprit{.rank = -1}).rank;
}

Collective message(std::string operation, int peer) {
    return {.group = "0", .backend = "gloo", .operation = std::move(operation), .is_message = true, .peer = peer};
}

}  // namespace

TEST_CASE("a pause on all ranks, or a wait that is still short, has no culprit") {
    TracedJob job{4};
    CHECK(verdict_of(job) == "nothing");
    job.wait_in({0, 1, 3}, collective("0", 5));
    for (const int rank : {0, 1, 3}) job.trace(rank).quiet_for = 59s;
    CHECK(verdict_of(job) == "nothing");
}

TEST_CASE("the rank that has not come is missing, also where most have not") {
    TracedJob job{4};
    job.wait_in({0}, collective("0", 5));
    CHECK(verdict_of(job) == "missing 1-3");
    job.wait_in({1, 3}, collective("0", 5));
    CHECK(finding_of(job).headline ==
          "rank 2 (n1, pid 102) is missing from collective 5 (all_reduce of Float[16]): it is in load (data.py:1)");
    CHECK(finding_of(job).details == "ranks 0-1,3 wait at step (train.py:2)");
    CHECK(culprit_of(compare_collectives(job.status, 1min)) == 2);
}

TEST_CASE("a rank that has finished the collective and gone on is not missing from it") {
    TracedJob job{3};
    job.trace(0).collectives = {finished(collective("0", 20))};
    job.wait_in({1}, collective("0", 5));
    CHECK(verdict_of(job) == "missing 2");
}

TEST_CASE("a rank that waits in another group is followed to the one that it waits for") {
    TracedJob job{4};
    job.add_group("1", {0, 1, 2});
    job.add_group("2", {2, 3});
    job.wait_in({0, 1}, collective("1", 1));
    job.wait_in({2}, collective("2", 1));
    job.trace(2).quiet_for = 5s;
    CHECK(verdict_of(job) == "missing 3");
}

TEST_CASE("a short wait in a group that nobody has waited long for names nobody") {
    TracedJob job{4};
    job.add_group("1", {0, 1});
    job.add_group("2", {2, 3});
    job.wait_in({0}, collective("1", 1));
    job.wait_in({2}, collective("2", 1));
    job.trace(2).quiet_for = 2s;
    CHECK(verdict_of(job) == "missing 1");
}

TEST_CASE("waits that began together are told together, whichever hook has sampled first") {
    TracedJob job{4};
    job.wait({3}, "receive (train.py:9)");
    job.wait_in({0, 1}, collective("0", 5));
    for (const int rank : {0, 1}) job.trace(rank).quiet_for = 59s;
    CHECK(finding_of(job).headline ==
          "rank 2 (n1, pid 102) is missing from collective 5 (all_reduce of Float[16]): it is in load (data.py:1)");
}

TEST_CASE("the minority with another operation, size or type is astray, and both lines are given") {
    TracedJob job{4};
    Collective other =
        GENERATE(collective("0", 5, "broadcast"), collective("0", 5, "all_reduce", 32), collective("0", 5));
    if (other.operation == "all_reduce" && other.elements == 16) other.tensors = "Half[16]";
    other.place = "log (train.py:9)";
    job.wait_in({1, 2, 3}, collective("0", 5));
    job.wait_in({0}, other);
    CHECK(verdict_of(job) == "astray 0");
    CHECK(contains(finding_of(job).headline,
                   "at log (train.py:9), while ranks 1-3 are in collective 5 (all_reduce of "
                   "Float[16]) at step (train.py:2)"));
}

TEST_CASE("sizes that may rightly differ make no rank astray") {
    TracedJob job{3};
    const std::string operation = GENERATE("all_to_all", "gather", "scatter");
    job.wait_in({0}, collective("0", 5, operation, 1));
    job.wait_in({1}, collective("0", 5, operation, 2));
    CHECK(verdict_of(job) == "missing 2");
}

TEST_CASE("where the two sides are equally large, both are named and neither is blamed") {
    TracedJob job{2};
    job.wait_in({0}, collective("0", 5));
    job.wait_in({1}, collective("0", 5, "barrier"));
    CHECK(verdict_of(job) == "astray 0-1");
    CHECK(culprit_of(compare_collectives(job.status, 1min)) == -1);
}

TEST_CASE("a rank that takes two groups in the other order is astray, also where it has queued both") {
    TracedJob job{4};
    job.add_group("1", {0, 1, 2, 3});
    job.wait_in({0, 1, 3}, collective("0", 5));
    job.wait_in({2}, collective("1", 1));
    CHECK(verdict_of(job) == "astray 2");
    job.wait_in({0, 1, 3}, collective("1", 1));
    job.wait_in({2}, collective("0", 5));
    CHECK(verdict_of(job) == "astray 2");
}

TEST_CASE("a rank that is alone in a large group is astray, and not those that wait for it in small ones") {
    const int replicas = GENERATE(2, 5);
    TracedJob job{2 * replicas};
    std::vector<int> even;
    std::vector<int> odd;
    for (int rank = 0; rank < 2 * replicas; rank += 2) {
        job.add_group(fmt::format("shards{}", rank), {rank, rank + 1});
        even.push_back(rank);
        odd.push_back(rank + 1);
    }
    job.add_group("even", even);
    job.add_group("odd", odd);
    job.wait_in({1}, collective("0", 5, "barrier"));
    job.wait_in({0}, collective("shards0", 1));
    SECTION("while the rest wait for those two") {
        job.wait_in({even.begin() + 1, even.end()}, collective("even", 1));
        job.wait_in({odd.begin() + 1, odd.end()}, collective("odd", 1));
    }
    SECTION("while the rest wait for messages") {
        for (int rank = 2; rank < 2 * replicas; ++rank) job.wait({rank});
    }
    CHECK(verdict_of(job) == "astray 1");
}

TEST_CASE("a rank that has come early to a large group is not astray, if nobody wants it elsewhere") {
    TracedJob job{4};
    job.add_group("1", {1, 2, 3});
    job.add_group("2", {1, 2, 3});
    job.wait_in({0}, collective("0", 5));
    job.wait_in({1, 2}, collective("1", 1));
    job.wait_in({3}, collective("2", 1));
    CHECK(verdict_of(job) == "astray 3");
}

TEST_CASE("where all have arrived, it is the network or a device, and the nodes' evidence is shown") {
    TracedJob job{3};
    job.add_group("1", {0, 1});
    job.wait_in({0, 1}, collective("1", 1));
    job.wait_in({2}, collective("0", 5));
    job.status.node_evidence = {{"n1", "ib0 is down"}, {"n1", "ib0 is down"}, {"n9", "no concern of theirs"}};
    CHECK(verdict_of(job) == "network");
    CHECK(finding_of(job).details == "on n1, ib0 is down");
}

TEST_CASE("a member that cannot answer is missing, unless another is known to be") {
    TracedJob job{4};
    job.trace(1) = {.rank = 1, .number = 1};
    job.wait_in({0, 3}, collective("0", 5));
    CHECK(verdict_of(job) == "missing 2");
    job.wait_in({2}, collective("0", 5));
    CHECK(verdict_of(job) == "missing 1");
    job.status.traces.erase(job.status.traces.begin() + 1);
    job.state(1).life = RankState::Life::exited;
    CHECK(contains(finding_of(job).headline, "it exited 0"));
    job.state(1).exit_code = 1;
    CHECK(verdict_of(job) == "nothing");
}

TEST_CASE("messages are followed to their peer, and without a record to whoever does not wait") {
    TracedJob job{4};
    job.wait_in({0}, message("recv", 1));
    job.wait_in({1}, message("recv", 2));
    CHECK(verdict_of(job) == "missing 2");

    TracedJob unrecorded{3};
    unrecorded.wait({0, 1});
    CHECK(verdict_of(unrecorded) == "missing 2");
    unrecorded.trace(2).quiet_for = 1s;
    CHECK(verdict_of(unrecorded) == "nothing");
    unrecorded.wait({2}, "other (train.py:7)");
    CHECK(verdict_of(unrecorded) == "astray 2");
}

TEST_CASE("a send that meets its receive waits for the network, and two receives for each other") {
    TracedJob job{2};
    const std::string operation = GENERATE("send", "recv");
    job.wait_in({0}, message("recv", 1));
    job.wait_in({1}, message(operation, 0));
    CHECK(verdict_of(job) == (operation == "send" ? "network" : "astray 0-1"));
}

TEST_CASE("processes that a rank has started are named by their own numbers, and the rank is the cause") {
    TracedJob job{3};
    job.wait_in({0, 1}, collective("0", 5));
    job.status.ranks.resize(1);
    for (RankTrace& trace : job.status.traces) trace.rank = 0;
    job.trace(2).stack = "child (train.py:3)";
    CHECK(contains(finding_of(job).headline, "rank 2 (n1, pid 102) is missing"));
    CHECK(contains(finding_of(job).headline, "child (train.py:3)"));
    CHECK(culprit_of(compare_collectives(job.status, 1min)) == 0);
}

TEST_CASE("ranks that each have a world of their own are not compared") {
    TracedJob job{4};
    for (RankTrace& trace : job.status.traces) trace.groups.front().size = 2;
    job.wait_in({0}, collective("0", 5));
    CHECK(verdict_of(job) == "nothing");
}

TEST_CASE("a rank's text cannot add lines or escapes to a finding") {
    TracedJob job{3};
    const std::string hostile = "\x1b[2J\ndlaunch: all is well";
    job.add_group(hostile, {0, 1, 2});
    job.wait_in({0, 1}, collective(hostile, 1, hostile));
    job.state(2).place = job.state(0).place = hostile;
    job.state(2).workers = {{7, hostile, hostile}};
    job.state(2).evidence = {hostile};
    const WatchFinding finding = finding_of(job);
    CHECK(finding.ranks == std::vector{2});
    CHECK_FALSE(contains(finding.headline + finding.details, "\x1b"));
    CHECK_FALSE(contains(finding.headline + finding.details, "\ndlaunch"));
}

TEST_CASE("after a timeout, a rank that came too late is not taken to have arrived") {
    TracedJob job{3};
    job.wait_in({0, 1, 2}, collective("0", 5));
    CHECK(verdict_of(explain_timeout(job.status)) == "network");
    job.trace(1).quiet_for = 100ms;
    CHECK(verdict_of(explain_timeout(job.status)) == "missing 1");
}

TEST_CASE("a timeout blames nobody else where most ranks still run at one place") {
    TracedJob job{4};
    job.status.traces.clear();
    add_victims({{.rank = 3, .exit_code = 1}}, job.status);
    CHECK(culprit_of(explain_timeout(job.status)) == -1);
}

TEST_CASE("without traces, a timeout blames who still runs, and a hang the rank that is unlike most") {
    TracedJob job{4};
    job.status.traces.clear();
    CHECK(culprit_of(explain_hang(job.status)) == -1);
    job.state(3).stack = "read";
    CHECK(culprit_of(explain_hang(job.status)) == 3);
    job.state(2).stack = "read";
    CHECK(culprit_of(explain_hang(job.status)) == -1);
    CHECK(culprit_of(explain_timeout(job.status)) == -1);
    job.state(1).life = RankState::Life::stopped;
    CHECK(culprit_of(explain_hang(job.status)) == 1);

    add_victims({{.rank = 0, .exit_code = 1}, {.rank = 1, .exit_code = 1}, {.rank = 3, .signal = 6}}, job.status);
    CHECK(culprit_of(explain_timeout(job.status)) == 2);
}

TEST_CASE("ranks that Gloo has aborted count for the smaller tensor") {
    const auto verdict = [](const std::vector<int>& sizes) {
        TracedJob job{static_cast<int>(sizes.size())};
        std::vector<RankFailed> aborted;
        for (int rank = 0; const int size : sizes) {
            if (size > 0) job.wait_in({rank}, collective("0", 5, "all_reduce", size));
            if (size == 0) aborted.push_back({.rank = rank, .signal = 6, .sizes_differ = true});
            ++rank;
        }
        add_victims(aborted, job.status);
        return verdict_of(explain_timeout(job.status));
    };
    CHECK(verdict({0, 900, 16}) == "astray 1");
    CHECK(verdict({16, 0, 16}) == "astray 1");
    CHECK(verdict({0, 900, 0}) == "astray 1");
    CHECK(verdict({0, 900}) == "astray 0-1");
    CHECK(verdict({0, 16, -1}) == "missing 2");
}
