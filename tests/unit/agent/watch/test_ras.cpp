#include "agent/watch/ras_client.hpp"
#include "agent/watch/ras_tracker.hpp"
#include "common/text.hpp"
#include "rendezvousd/diagnosis/holdup.hpp"
#include "rendezvousd/diagnosis/ras_traces.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

using Life = RankState::Life;

RasCounts launched(std::int64_t all_reduces, std::int64_t broadcasts = 1) { return {broadcasts, 0, 0, 0, all_reduces}; }

/// Four ranks on two hosts, whose pids are the same on both.
struct RasJob {
    RasJob() {
        for (int rank = 0; rank < 4; ++rank) {
            const int pid = 100 + rank % 2;
            status.ranks.push_back({.rank = rank,
                                    .life = Life::running,
                                    .host = rank < 2 ? "n1" : "n2",
                                    .pid = 50,
                                    .stack = "main",
                                    .processes = {50, pid}});
            report.front().members.push_back({{rank < 2 ? "10.0.0.1" : "10.0.0.2", pid}, true, launched(57)});
        }
    }

    RasMember& member(std::size_t rank) { return report.front().members.at(rank); }

    void stand_still(Duration time) {
        for (Duration passed{}; passed <= time; passed += 10s) tracker.note(report, now += 10s);
    }

    /// After a minute without a change.
    std::string verdict() {
        stand_still(1min);
        status.traces = tracker.traces(1min);
        place_ras_traces({{"10.0.0.1", {"n1"}}, {"10.0.0.2", {"n2"}}}, status);
        const WatchFinding finding =
            compare_collectives(status, 1min).value_or(Holdup{}).finding.value_or(WatchFinding{});
        return std::string{trim(finding.headline + '\n' + finding.details)};
    }

    RasReport report{{"0xabc", 4}};
    RasTracker tracker;
    RankStatus status;
    TimePoint now;
};

/// As NCCL 2.28.9 writes it, from the table on.
constexpr std::string_view astray_as_text = R"(
Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         1         4         4         4   RUNNING  MISMATCH

Errors
======

Warnings
========

#0-0 (27a079b828ff1a75) MISMATCH
  Communicator ranks have different Broadcast operation counts
  3 ranks have launched up to operation 1
  Rank 2 has launched up to operation 2 -- GPU 2 managed by process 100 on node 127.0.0.1

  Communicator ranks have different AllReduce operation counts
  3 ranks have launched up to operation 57
  Rank 2 has launched up to operation 56 -- GPU 2 managed by process 100 on node 127.0.0.1

)";

constexpr std::string_view stopped_as_text = R"(
Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         1         3         4         3   RUNNING  INCOMPLETE

Errors
======

INCOMPLETE
  Missing communicator data from 1 job process
  Process 25610 on node 127.0.0.1 managing GPU 2

#0-0 (27a079b828ff1a75) INCOMPLETE
  Missing communicator data from 1 rank
  Rank 2 -- GPU 2 managed by process 25610 on node 127.0.0.1

Warnings
========

)";

/// Likewise, with the comma that it leaves out, and cut down to two ranks.
constexpr std::string_view stopped_as_json = R"({"communicators": [{"hash": "0x27a079b828ff1a75", "size": 2,
"ranks": [{"rank": 0, "host": "127.0.0.1", "pid": 7, "cuda_dev": 0, "nvml_dev": 0,
          "status": {"init_state": 0, "async_error": 6, "finalize_called": false, "destroy_flag": false, "abort_flag": false},
"collective_counts": {"Broadcast": 1, "Reduce": 0, "AllGather": 0, "ReduceScatter": 0, "AllReduce": 57}}],
"missing_ranks": [{"rank": 1, "host": "127.0.0.1", "pid": 8, "cuda_dev": 1, "nvml_dev": 1
          "status": {"unresponsive": true, "considered_dead": false}}]}]})";

}  // namespace

TEST_CASE("RAS: the process that has launched less than the others is missing, however far they have run ahead") {
    RasJob job;
    job.member(2).counts = launched(56);
    job.member(3).counts = launched(60, 2);
    CHECK_THAT(job.verdict(), Catch::StartsWith("rank 2 (n2, pid 100) is missing from collective 58 (all_reduce)"));
}

TEST_CASE("RAS: counts that cross show the rank that is astray") {
    RasJob job;
    job.member(1).counts = launched(56, 2);
    CHECK_THAT(job.verdict(), Catch::StartsWith("rank 1 (n1, pid 101) is astray: it is in collective 58 (broadcast) at "
                                                "main, while ranks 0,2-3 are in collective 58 (all_reduce)"));
}

TEST_CASE("RAS: a rank that waits in another communicator is not named") {
    RasJob job;
    job.report.push_back({"0xdef", 2, {job.member(1), job.member(2)}});
    for (RasMember* behind : {&job.member(1), &job.member(2), &job.report.back().members.back()})
        behind->counts = launched(56);
    CHECK_THAT(job.verdict(), Catch::StartsWith("rank 2 (n2, pid 100) is missing from collective 58 of group 0x"));
}

TEST_CASE("RAS: equal counts name nobody, and are looked into once") {
    RasJob job;
    SECTION("in a pause") {}
    SECTION("beside a GPU that is throttled") { job.status.node_evidence.push_back({"n1", "GPU 0 is throttled"}); }
    SECTION("after a rank has finished") {
        job.member(3).answered = false;
        job.status.ranks[3].life = Life::exited;
    }
    SECTION("after a rank was once stopped for so long that RAS gave it up") { job.member(3).answered = false; }
    job.stand_still(1min);
    CHECK(job.tracker.summary(1min).waiting);
    CHECK(job.verdict().empty());
    CHECK_FALSE(job.tracker.summary(1min).waiting);
}

TEST_CASE("RAS: equal counts beside a fault mean that all have arrived") {
    RasJob job;
    std::string evidence;
    SECTION("a link that is down, which RAS uses too") {
        job.member(2).answered = job.member(3).answered = false;
        job.status.node_evidence.push_back({"n2", "ib0 is down", NodeEvidence::Kind::fault});
        evidence = "on n2, ib0 is down\nrank 2 (n2, pid 100) runs, but does not answer NCCL's RAS";
    }
    SECTION("an error of NCCL's") {
        job.member(1).error = "error 3";
        evidence = "rank 1 (n1, pid 101) has been told by NCCL of error 3";
    }
    CHECK_THAT(job.verdict(), Catch::StartsWith("all ranks have arrived") &&
                                  Catch::Contains("ranks 0-3 are in collective 58 at main\n" + evidence));
}

TEST_CASE("RAS: a process that is stopped is named, and not one that is behind because of it") {
    RasJob job;
    job.member(0).counts = launched(GENERATE(55, 57));
    job.member(3).answered = false;
    job.status.ranks[3].life = Life::stopped;
    CHECK_THAT(job.verdict(), Catch::StartsWith("rank 3 (n2, pid 101) is missing"));
}

TEST_CASE("RAS: nobody is named while any count moves, or if a process is none of the job's") {
    RasJob job;
    job.member(2).counts = launched(56);
    SECTION("another communicator is at work") {
        job.report.push_back({"0xdef", 1, {job.member(0)}});
        for (int step = 0; step < 20; ++step) {
            job.report.back().members.front().counts = launched(step);
            job.stand_still(10s);
        }
        CHECK(job.tracker.traces(1min).empty());
    }
    SECTION("a stranger") {
        job.member(0).process.pid = 999;
        CHECK(job.verdict().empty());
    }
}

TEST_CASE("RAS: the JSON of NCCL 2.28 is read although it lacks a comma") {
    const RasReport report = parse_ras_json(stopped_as_json).value_or(RasReport{});
    const std::vector<RasMember>& members = report.at(0).members;
    CHECK(members.at(0).counts == launched(57));
    CHECK(contains(members.at(0).error, "network"));
    CHECK(members.at(1).process == RasProcess{"127.0.0.1", 8});
    CHECK_FALSE(members.at(1).answered);
}

TEST_CASE("RAS: the text names the minority, and the other ranks are the rest") {
    RasJob job;
    job.status.ranks[0].processes = {};
    SECTION("astray") {
        job.report = parse_ras_text(astray_as_text).value_or(RasReport{});
        CHECK_THAT(job.verdict(),
                   Catch::StartsWith("rank 2 (n2, pid 100) is astray") && Catch::Contains("ranks 0-1,3 are"));
    }
    SECTION("stopped") {
        job.report = parse_ras_text(stopped_as_text).value_or(RasReport{});
        job.status.ranks[2].processes = {job.member(0).process.pid};
        job.status.ranks[2].life = Life::stopped;
        CHECK_THAT(job.verdict(), Catch::StartsWith("rank 2 (n2, pid ") &&
                                      Catch::Contains("is missing from a collective: it is stopped"));
    }
}

TEST_CASE("RAS: what is no report, is cut short or is past the limits is refused") {
    for (const std::string& text :
         {std::string{}, std::string{"HTTP/1.1 400"}, std::string{R"({"communicators": [7]})"},
          std::string{stopped_as_json.substr(0, 200)}, std::string{astray_as_text.substr(0, 200)},
          std::string(3'000'000, '[')}) {
        CHECK_FALSE(parse_ras_json(text));
        CHECK_FALSE(parse_ras_text(text));
    }
    CHECK_FALSE(parse_ras_text(std::string{astray_as_text} + std::string(largest_ras_report, ' ')));
}

TEST_CASE("RAS: its port follows NCCL's variables") {
    CHECK(ras_port({}) == 28028);
    CHECK(ras_port({{"NCCL_RAS_ADDR", "[::1]:4711"}}) == 4711);
    CHECK_FALSE(ras_port({{"NCCL_RAS_ENABLE", "0"}}));
}
