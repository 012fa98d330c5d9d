#include <unistd.h>

#include <stdexcept>

#include "agent/io/line_buffer.hpp"
#include "agent/io/line_merger.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("an unfinished line is due within 200 ms of its first byte, however busy the bar") {
    const TimePoint start{};
    LineBuffer buffer;
    CHECK(buffer.feed("done\nname? ", start) == "done\n");
    CHECK(buffer.feed("\r10%", start + 90ms).empty());
    CHECK(buffer.deadline() == start + 100ms);
    CHECK(buffer.take() == "name? \r10%");
    CHECK(buffer.deadline() == never);
}

TEST_CASE("a line that stdio cut at the end of its buffer waits for the rest") {
    LineBuffer buffer;
    CHECK(buffer.feed(std::string(4090, 'x') + "\nhalf ", {}).size() == 4091);
    CHECK(buffer.deadline() > TimePoint{} + 1s);
    CHECK(buffer.feed("a line\n", {}) == "half a line\n");
}

TEST_CASE("a line without end is passed on in pieces") {
    LineBuffer buffer;
    CHECK(buffer.feed(std::string(LineBuffer::longest_line - 1, 'x'), {}).empty());
    CHECK(buffer.feed("x", {}).size() == LineBuffer::longest_line);
}

TEST_CASE("no line holds text from two ranks") {
    const auto merged = [](const std::vector<std::pair<int, std::string>>& pieces) {
        LineMerger merger;
        std::string out;
        for (const auto& [source, bytes] : pieces) merger.merge(source, bytes, out);
        return out;
    };
    CHECK(merged({{0, "a"}, {0, "b\n"}}) == "ab\n");
    CHECK(merged({{0, "a"}, {1, "b\n"}, {0, "\n"}, {0, "\n"}}) == "a\nb\n\n");
    CHECK(merged({{0, "\r1%"}, {1, "\r2%"}, {2, "log\n"}}) == "\r1%\r2%\nlog\n");
    CHECK(merged({{0, "name? "}, {1, "\r2%"}}) == "name? \n\r2%");
}

TEST_CASE("no error reaches the terminal as an escape sequence, whatever it quotes") {
    Pipe errors = make_pipe();
    const UniqueFd usual{::dup(STDERR_FILENO)};
    ::dup2(errors.write.get(), STDERR_FILENO);
    const int code = run_reporting_failure("prog", []() -> int { throw std::runtime_error{"no \x1b[2J\nlook again"}; });
    ::dup2(usual.get(), STDERR_FILENO);
    errors.write.reset();

    CHECK(code == exit_code::cannot_run);
    CHECK(read_all(errors.read.get(), 1024) == "prog: no \\x1b[2J\nprog: look again\n");
}
