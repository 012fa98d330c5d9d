#include <algorithm>

#include "agent/diagnosis/error_excerpt.hpp"
#include "agent/diagnosis/memory_kills.hpp"
#include "agent/diagnosis/symptom_tracker.hpp"
#include "agent/io/line_merger.hpp"
#include "agent/launch_messages.hpp"
#include "agent/report/report.hpp"
#include "common/protocol/frame.hpp"
#include "common/text.hpp"
#include "rendezvousd/diagnosis/blame.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"
#include "rendezvousd/diagnosis/stall.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

constexpr TimePoint start = TimePoint{} + 1h;

/// Reviews as the agent does, whenever the tracker asks.
Symptoms review_until(SymptomTracker& tracker, const SymptomTracker::Sample& sample, TimePoint end) {
    while (tracker.next_review() < end) static_cast<void>(tracker.review(sample, tracker.next_review()));
    return tracker.review(sample, end);
}

/// A word of letters that no other number has.
std::string word_for(int number) {
    std::string word = std::to_string(number);
    for (char& letter : word) letter = static_cast<char>(letter - '0' + 'a');
    return word;
}

/// Running ranks, each with a stack of its own that is `frames` deep.
RankStatus scattered_ranks(int count, int frames) {
    RankStatus status;
    for (int rank = 0; rank < count; ++rank) {
        const std::vector stack(static_cast<std::size_t>(frames), word_for(rank) + std::string(100, 'x'));
        status.ranks.push_back({.rank = rank, .life = RankState::Life::running, .stack = join(stack, "\n")});
    }
    return status;
}

}  // namespace

TEST_CASE("silence and waits count from their own beginnings") {
    SymptomTracker tracker{0, 60s, 100s, start};
    const SymptomTracker::Sample sample{.last_output = start + 1s, .oldest_store_wait = start + 5s};
    CHECK(review_until(tracker, sample, start + 60999ms) == Symptoms{});
    CHECK(review_until(tracker, sample, start + 61s) == Symptoms{.silent = true});
    CHECK(review_until(tracker, sample, start + 65s) == Symptoms{.silent = true, .store_stalled = true});
    CHECK(review_until(tracker, sample, start + 101s).hung);
    CHECK(tracker.review({start + 102s}, start + 102s) == Symptoms{});
    // As after `scontrol suspend`.
    CHECK(tracker.review({start + 102s}, start + 5h) == Symptoms{});
}

TEST_CASE("a suspension that is shorter than --stall-warning is no silence") {
    SymptomTracker tracker{0, 60s, {}, start};
    CHECK(tracker.review({start}, start + 59s) == Symptoms{});
    CHECK(review_until(tracker, {start}, start + 100s) == Symptoms{});
    CHECK(review_until(tracker, {start}, start + 119s).silent);
}

TEST_CASE("the heartbeat that stopped first is the one named") {
    SymptomTracker tracker{0, {}, 10s, start};
    CHECK(review_until(tracker, {.heartbeats = {{0, 1}, {1, 1}}}, start + 3s) == Symptoms{});
    CHECK(review_until(tracker, {.heartbeats = {{0, 2}, {1, 1}}}, start + 20s).stopped_beating == 1);
}

TEST_CASE("last words") {
    const std::string traceback =
        "step 5\r50%[rank3]: Traceback (most recent call last):\n[rank3]:   File \"a.py\", line 1\n[rank3]:     f()\n"
        "[rank3]:     ~^^\n[rank3]: \x1b[35mKeyError\x1b[0m: 'x'\nframe #0: c10::Error\n";
    const ErrorExcerpt words =
        read_error_excerpt("retrying after Connection reset by peer\n" + traceback, Ending::like_exception);
    CHECK(words.exception == "KeyError: 'x'");
    CHECK(words.text == "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 'x'");
    CHECK(words.peer == PeerError::none);

    std::string went_on = traceback;
    for (int step = 0; step < 30; ++step) went_on += "another step\n";
    CHECK(read_error_excerpt(went_on, Ending::not_yet).exception.empty());
    CHECK(read_error_excerpt(std::string(100000, 'x'), Ending::other_code).text.size() < 1000);
}

TEST_CASE("a traceback counts for as much as the rank's ending allows") {
    std::string text = fmt::format("{}\n  File \"a.py\"\nRuntimeError: cannot load:\n", traceback_heading);
    for (int layer = 0; layer < 200; ++layer) text += fmt::format("\tsize mismatch for layer {}\n", layer);
    const ErrorExcerpt died = read_error_excerpt(text, Ending::like_exception);
    CHECK(died.exception == "RuntimeError: cannot load:");
    CHECK((died.text.starts_with(traceback_heading) &&
           died.text.ends_with("layer 1\n...\n size mismatch for layer 199")));
    CHECK(read_error_excerpt(text + "FATAL\n", Ending::other_code).exception.empty());

    const std::string group = fmt::format(
        "  + Exception Group {}\n  | ExceptionGroup: two\n    | {}\n    |   File\n    | KeyError: 1\n    +------\n",
        traceback_heading, traceback_heading);
    CHECK(read_error_excerpt(group, Ending::like_exception).exception == "KeyError: 1");
    const std::string crash =
        "Fatal Python error: Segmentation fault\n\nThread 1\n  other\nCurrent thread 2\n  innermost\n";
    CHECK(read_error_excerpt(crash, Ending::like_exception).text ==
          "Fatal Python error: Segmentation fault\nCurrent thread 2\n  innermost");
}

TEST_CASE("an error says whether a peer is gone or late") {
    const auto peer = [](std::string_view text) { return read_error_excerpt(text, Ending::like_exception).peer; };
    for (const char* text :
         {"download failed: Connection reset by peer", "curl: (28) Operation timed out after 3001 ms"})
        CHECK(peer(text) == PeerError::none);
    for (const char* text : {"[gloo/transport/tcp/pair.cc:547] Read error: Connection reset by peer",
                             "Gloo connectFullMesh failed with [pair.cc:144] Connection refused",
                             "DistNetworkError: failed to recv, got 0 bytes", "failed to format addr, unknown family=0",
                             "TLS connection closed by peer",
                             "ncclRemoteError: A call failed possibly due to a remote process exiting prematurely."})
        CHECK(peer(text) == PeerError::gone);
    for (const char* text : {"Timed out waiting 3000ms for recv operation to complete",
                             "Timed out waiting 3000ms for send operation to complete; Connection closed by peer",
                             "Application timeout caused pair closure",
                             "torch.distributed.DistStoreError: wait timeout after 2000ms, keys: /default_pg/0",
                             "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)"})
        CHECK(peer(text) == PeerError::late);
}

TEST_CASE("the worst report is under 25 lines, and fits a frame") {
    std::string traceback{traceback_heading};
    for (int line = 0; line < 200; ++line) traceback += "\n  frame";
    traceback += "\nRuntimeError: CUDA out of memory\n1\n2\n3\n4\n5";
    Blame blame;
    for (int rank = 0; rank < 100000; ++rank) {
        const std::string exception =
            rank == 0 ? "RuntimeError: CUDA out of memory" : std::string(static_cast<std::size_t>(rank % 150), 'E');
        const RankEvidence evidence{"0", exception, rank == 0 ? traceback : "", "memory", false, "/logs"};
        blame.rank_failed("host", 0, {.rank = rank, .exit_code = 1, .lost_peer = rank % 7 == 1, .evidence = evidence},
                          start);
    }
    const std::string report = report_as_text(blame.verdict(), {});
    CHECK(std::ranges::count(report, '\n') < 24);
    for (const char* part : {"rank 0 on host", "| RuntimeError", "hint: ", "only lost a peer", "logs: host:/logs"})
        CHECK(mentions(report, part));
    CHECK(encode_job(blame.verdict()).size() < job_frame_limit);
}

TEST_CASE("errors that the node's settings cause get a hint that names the setting") {
    CHECK(mentions(std::string{hint_for("ModuleNotFoundError: No module named 'datasets'")}, "PYTHON_EXEC"));
    CHECK(mentions(std::string{hint_for("RuntimeError: could not unlink the shared memory file /torch_1_2")},
                   "RemoveIPC"));
    CHECK(mentions(std::string{hint_for("RuntimeError: can't start new thread")}, "TasksMax"));
}

TEST_CASE("the counters of cgroup version 2") {
    TemporaryFolder root;
    root.write("proc/self/cgroup", "0::/job/step/task\n");
    root.write("sys/fs/cgroup/job/memory.max", "2147483648\n");
    root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
    root.write("sys/fs/cgroup/job/step/memory.events", "oom 9\noom_kill 3\n");
    const MemoryKills kills{root.path()};
    root.write("sys/fs/cgroup/job/step/memory.events", "oom 9\noom_kill 5\n");
    RankEvidence evidence;
    kills.explain(true, evidence);
    CHECK(evidence.out_of_memory);
    CHECK(mentions(evidence.memory, "killed 2 processes in its cgroup, whose limit is 2048 MiB"));
}

TEST_CASE("a status of any size passes in frames, and comes out the same") {
    RankStatus status{.id = 7, .departed_clients = 2, .state = "running"};
    for (int rank = 0; rank < 5000; ++rank) {
        status.ranks.push_back({.rank = rank, .stack = std::string(6000, static_cast<char>('a' + rank / 3 % 26))});
        status.waits.push_back({"10.0.0.1:1", std::string(200, 'k')});
    }
    RankStatus whole;
    for (const RankStatus& part : split_status(status)) {
        REQUIRE(encode_job(part).size() < job_frame_limit);
        REQUIRE(part.last == !part.state.empty());
        merge_status(part, whole);
    }
    CHECK(std::ranges::equal(whole.ranks, status.ranks, {}, &RankState::stack, &RankState::stack));
    CHECK((whole.waits.size() == 5000 && whole.departed_clients == 2));
}

TEST_CASE("a stall is explained when no socket can be traced to its rank") {
    const RankStatus status{
        .ranks = {{.rank = 0, .life = RankState::Life::running, .store_sockets = {"10.0.0.1:5"}, .stack = "f"},
                  {.rank = 1, .host = "n2"}},
        .waits = {{"192.168.0.1:9", "key"}}};
    CHECK(explain_waits(status, 60s) ==
          "stalled for 60 s: 1 client is waiting in the store for rank 1\nrank 1 (n2) did not answer");
}

TEST_CASE("a program that sets its own MASTER_ADDR or MASTER_PORT is told so") {
    const RankState dialling{
        .life = RankState::Life::running,
        .stack = "_create_c10d_store (rendezvous.py:1)\n_env_rendezvous_handler (rendezvous.py:2)"};
    CHECK(contains(explain_silence({.ranks = {dialling}}, 60s, true), "seems to set MASTER_ADDR or MASTER_PORT"));

    // Without a stack it is a guess, which only the pattern of MASTER_ADDR=localhost or of another port earns.
    const RankState connected{.life = RankState::Life::running, .store_sockets = {"10.0.0.1:5"}};
    RankState unread{.rank = 1, .life = RankState::Life::running, .stack_advice = "install py-spy"};
    CHECK(explain_silence({.ranks = {unread}}, 60s, true).empty());
    const std::string guess = explain_silence({.ranks = {unread, unread}}, 60s, true);
    CHECK(contains(guess, "if the program is stuck, and sets MASTER_ADDR"));
    CHECK(guess.find("--store rank0") == guess.rfind("--store rank0"));
    CHECK_FALSE(contains(explain_silence({.ranks = {connected, unread}}, 60s, true), "may set MASTER_ADDR"));
    unread.node_rank = 1;
    CHECK(contains(explain_silence({.ranks = {connected, unread}}, 60s, true), "may set MASTER_ADDR"));
}

TEST_CASE("a label is drawn again with its line") {
    LineMerger merger;
    std::string out;
    merger.merge(0, "\r1%\r2%", out, "[0] ");
    merger.merge(1, "a\r\nb", out, "[1] ");
    merger.merge(0, " more\n", out, "[0] ");
    CHECK(out == "\r[0] 1%\r[0] 2%\n[1] a\r\n[1] b\n[0]  more\n");
}

TEST_CASE("an absent field does not take its default") {
    Launch launch;
    launch.spec.stdin_rank.reset();
    CHECK_FALSE(std::get<Launch>(*decode_launch(encode_launch(launch).substr(frame_header_bytes))).spec.stdin_rank);
}

TEST_CASE("thousands of unlike failures fit one message, and are all counted") {
    Blame blame;
    for (int rank = 0; rank < 5000; ++rank)
        blame.rank_failed("a", 0, {.rank = rank, .exit_code = 1, .evidence = {.exception = word_for(rank)}}, start);
    const Verdict verdict = blame.verdict();
    CHECK(encode_job(verdict).size() < job_frame_limit);
    REQUIRE(verdict.details.failed.size() == 17);
    CHECK(verdict.details.failed.back().count == 4983);
    CHECK(verdict.details.failed.back().how == "failed in 4983 other ways");
    CHECK(report_as_text(verdict, {}).ends_with("\n4996 more failed in other ways"));
}

TEST_CASE("a report that is cut to one screen keeps its counts, and says that it was cut") {
    Verdict verdict{124, "hung"};
    verdict.details.stacks = join(std::vector<std::string>(30, "frame"), "\n");
    verdict.details.lost_peer = 5;
    const std::vector<std::string> lines = split(report_as_text(verdict, {}), '\n');
    REQUIRE(lines.size() == 23);
    CHECK(lines[21] == "... 10 more lines; --report FILE keeps them");
    CHECK(lines[22] == "5 ranks only lost a peer");
}

TEST_CASE("a report does not cut a long list of ranks before its count") {
    Blame blame;
    for (int rank = 100000; rank < 100200; rank += 2) blame.rank_failed("a", 0, {.rank = rank, .exit_code = 1}, start);
    CHECK(report_as_text(blame.verdict(), {}).ends_with(",100064 and 67 more failed alike"));
}

TEST_CASE("stacks that are not shown are counted") {
    const RankStatus status = scattered_ranks(40, 30);
    CHECK(split(describe_stacks(status.ranks, 16, 2), '\n').front().ends_with("; 34 ranks in 34 other stacks"));
    const std::string whole = hang_verdict(status, 1min, std::nullopt).details.whole_stacks;
    const std::vector<std::string> lines = split(whole, '\n');
    CHECK(lines.back() == fmt::format("... {} more lines", 1 + 16 * 31 - (lines.size() - 1)));
}

TEST_CASE("a stall's explanation counts the ranks that it does not locate") {
    RankStatus status = scattered_ranks(10, 1);
    status.waits.push_back({.key = "key"});
    CHECK(contains(explain_waits(status, 1min), "\nand 6 more ranks in 6 other places"));
}

TEST_CASE("an excerpt begins and ends with whole characters") {
    std::string line = "a";
    for (int count = 0; count < 1000; ++count) line += "\u20ac";
    CHECK(read_error_excerpt(line, Ending::unrelated).text == line.substr(0, 598));
    CHECK(read_error_excerpt(line.substr(2), Ending::unrelated).text == line.substr(1, 600));
}
