#include "agent/plan/hook_variables.hpp"
#include "agent/watch/hook_answer.hpp"
#include "agent/watch/python_stack.hpp"
#include "common/protocol/job_messages.hpp"
#include "common/text.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

std::string frame(std::string_view file, std::string_view function) {
    return fmt::format("  File \"{}\", line 7 in {}\n", file, function);
}

constexpr std::string_view library = "/env/lib/python3.12/";

}  // namespace

TEST_CASE("of faulthandler's threads the last is taken, and its place is the program's own innermost frame") {
    const std::string own_thread =
        "Current thread 0x1 (most recent call first):\n" + frame("/tmp/_dlaunch_hook.py", "serve");
    const PythonStack stack = PythonStack::parse(
        own_thread + "\nThread 0x2 (most recent call first):\n" + frame(fmt::format("{}queue.py", library), "get") +
        frame("/a in b/data.py", "load") + frame("train.py", "<module>") + frame("/tmp/x/preload.py", "run_program"));
    CHECK(stack.text() == "get (queue.py:7)\nload (data.py:7)\n<module> (train.py:7)");
    CHECK(stack.place() == "load (data.py:7)");
    CHECK(PythonStack::parse(own_thread).empty());
}

TEST_CASE("the place of an installed program is its innermost frame outside PyTorch") {
    const PythonStack stack = PythonStack::parse(frame(fmt::format("{}site-packages/torch/a.py", library), "inner") +
                                                 frame(fmt::format("{}site-packages/app/b.py", library), "train") +
                                                 frame("<frozen runpy>", "_run_code"));
    CHECK(stack.place() == "train (b.py:7)");
}

TEST_CASE("a worker is not at work for the frames that it has from its parent") {
    const std::string below =
        frame(fmt::format("{}multiprocessing/process.py", library), "_bootstrap") + frame("train.py", "<module>");
    CHECK_FALSE(PythonStack::parse(frame(fmt::format("{}queue.py", library), "get") + below).of_worker().is_at_work());
    CHECK(PythonStack::parse(frame("data.py", "__getitem__") + below).of_worker().is_at_work());
}

TEST_CASE("a malformed trace is none") {
    const std::string text =
        GENERATE(as<std::string>{}, "", "{", "[]", "null", R"({"rank": "0", "waiting": true})",
                 R"({"rank": 0, "waiting": true, "groups": 3})", R"({"rank": 0, "waiting": true, "collectives": [{}]})",
                 std::string(100'000, '['));
    CHECK_FALSE(parse_trace(fmt::format("ask\ntrace {}\nend 1\n", text), 0));
}

TEST_CASE("arrivals become ages and gaps, also where the wall clock was set back") {
    const RankTrace trace = parse_trace(R"(
trace {"rank": 3, "waiting": false, "arrivals": [{"group": "0", "backend": "gloo", "size": 4, "first_number": 9, )"
                                        R"("times_ms": [1000, 1300, 1200, 9000], "step_ends": [1]}]})",
                                        2000)
                                .value_or(RankTrace{});
    CHECK(trace.number == 3);
    CHECK(trace.arrivals.at(0).first_age == 1s);
    CHECK(trace.arrivals.at(0).gaps == std::vector<Duration>{300ms, 0ms, 700ms});
}

TEST_CASE("the largest trace fits a message, beside the largest excerpt") {
    const std::string name(500, 'x');
    const auto many = [](const std::string& item) { return join(std::vector<std::string>(200, item), ","); };
    const std::string group = fmt::format(R"({{"name": "{0}", "description": "{0}", "size": 9}})", name);
    const std::string collective = fmt::format(
        R"({{"group": "{0}", "backend": "{0}", "number": 1, "operation": "{0}", "tensors": "{0}", "p2p": false, )"
        R"("elements": 1, "finished": false, "frames": [{{"name": "{0}", "filename": "{0}", "line": 1}}]}})",
        name);
    RankTrace trace =
        parse_trace(fmt::format(R"({}trace {{"rank": 0, "waiting": true, "groups": [{}], "collectives": [{}]}})", '\n',
                                many(group), many(collective)),
                    0)
            .value_or(RankTrace{});
    REQUIRE_FALSE(trace.collectives.empty());
    trace.stack = PythonStack{std::vector<PythonFrame>(500, {name, name, "1"})}.text();
    const RankFailed failure{.evidence = {.excerpt = std::string(8000, 'x')}, .last_trace = trace};
    CHECK(encode_job(failure).size() < job_frame_limit);
}

TEST_CASE("the hook goes first in PYTHONPATH, in place of an outer job's, and adds no empty entry") {
    const auto path_after = [](Environment environment, bool watched) {
        forget_outer_hooks(environment);
        if (watched) add_hook("/s", environment);
        return environment.contains("PYTHONPATH") ? environment.at("PYTHONPATH") : "unset";
    };
    const std::string hook = hook_folder("/s");
    const std::string outer = hook_folder("/outer");
    CHECK(path_after({}, true) == hook + "/");
    CHECK(path_after({{"PYTHONPATH", ""}}, true) == hook + "/");
    CHECK(path_after({{"PYTHONPATH", "/a::" + outer}}, true) == hook + ":/a:");
    CHECK(path_after({{"PYTHONPATH", outer + "/"}}, false) == "unset");
    CHECK(path_after({{"PYTHONPATH", ":/a"}}, false) == ":/a");
}
