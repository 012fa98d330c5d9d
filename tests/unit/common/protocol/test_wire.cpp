#include "common/net/address.hpp"
#include "common/protocol/frame.hpp"
#include "common/protocol/greeting.hpp"
#include "common/protocol/job_messages.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

std::string hex(const std::string& frame) { return to_hex(frame.substr(frame_header_bytes)); }

}  // namespace

// Worked out from docs/protocol.md. Agents and daemons of different releases meet, so these never change
// except by growing at the end.
TEST_CASE("messages keep their bytes") {
    CHECK(hex(encode_greeting(Hello{1, Service::membership, "j", {"a"}})) == "000202026a0202610000");
    CHECK(hex(encode_job(Join{
              "a", "h", 64, 2, 1, Task{1, 0}, 1, "r", 3, true, 1ms, 2ms, false, {}, false, true, Verdict{2, "x"}})) ==
          "00"
          "0261"
          "0268"
          "8001"
          "04"
          "0202"
          "0206020200"
          "02"
          "0272"
          "06"
          "02"
          "02"
          "04"
          "00"
          "00"
          "00"
          "02"
          "022004027812000000000000000000000200"
          "00"
          "0e00000000000002"
          "0e000200f02e0000"
          "00000000"
          "00000000");
    CHECK(hex(encode_job(RankFailed{1, 2, 3, 4, 5, true})) ==
          "0a020406080a02"
          "0c000000000000"
          "00000000000000");
    CHECK(hex(encode_job(Round{1, 2, 3, {0, 1, 2, 3, 4, 5, 6, 7}, "m", 4, true, false})) ==
          "1e"
          "020406"
          "1000020406080a0c0e"
          "026d"
          "08"
          "02"
          "00"
          "000000"
          "00000000");
    CHECK(hex(encode_job(Verdict{-1, ""})) ==
          "220100"
          "12000000000000000000"
          "000200");
    CHECK(hex(encode_job(Standby{1, true, false})) == "2e02020000");
    CHECK(hex(encode_job(Dismissed{"x"})) == "300278");
}

TEST_CASE("messages from before a field was added keep their meaning") {
    using namespace std::string_literals;
    const Verdict verdict = std::get<Verdict>(*decode_job("\x22\x04\x02x"));
    CHECK((verdict.exit_code == 2 && verdict.reason == "x" && verdict.lead && !verdict.details.culprit));
    CHECK(std::get<Ended>(*decode_job("\x0c\x02")).stopped == 0);
    const Join join =
        std::get<Join>(*decode_job("\x00\x02"
                                   "a\x02h"s));
    CHECK_FALSE((join.recovery.expects_losses() || join.stall_warning > 0ms || join.hang_timeout > 0ms));
    CHECK(is_later_job_message("\x7e"));
    CHECK_FALSE(is_later_job_message("\x04\x02\x80\x80\x08"));
}

TEST_CASE("a record may be shorter or longer than this release knows it") {
    const std::string body = encode_job(Verdict{7, "why"}).substr(frame_header_bytes);
    CHECK(std::get<Verdict>(*decode_job(body + "\x02\x04")).reason == "why");
    CHECK(std::get<Verdict>(*decode_job(body.substr(0, 2))).exit_code == 7);
    CHECK_FALSE(decode_job(body.substr(0, 4)));
}

TEST_CASE("numbers that do not fit their field are refused") {
    CHECK_FALSE(decode_job("\x04\x02\x80\x80\x08"));  // Port 65536.
    CHECK_FALSE(decode_job("\x02" + std::string(11, '\x80')));
    CHECK_FALSE(decode_job("\x01"));
}

TEST_CASE("endpoints, networks and durations as people type them") {
    CHECK(Endpoint::parse("[::1]:80")->host == "::1");
    CHECK(Endpoint::parse("node:80")->port == 80);
    CHECK_FALSE(Endpoint::parse("fd00::1:80")->port);
    for (const char* bad : {"", ":80", "a:", "a:65536", "a:b", "[a]:1", "[::1", "tcp://a:1"})
        CHECK_FALSE(Endpoint::parse(bad));

    CHECK(Cidr::parse("10.0.0.0/9")->contains(*Address::parse("::ffff:10.127.0.1")));
    CHECK_FALSE(Cidr::parse("10.0.0.0/9")->contains(*Address::parse("10.128.0.1")));
    CHECK_FALSE(Cidr::parse("0.0.0.0/0")->contains(*Address::parse("::1")));
    CHECK_FALSE(Cidr::parse("::/0")->contains(*Address::parse("10.0.0.1")));

    CHECK(parse_duration("1.5") == 1500ms);
    CHECK(parse_duration("500ms") == 500ms);
    CHECK(parse_duration("5m") == 300s);
    for (const char* bad : {"", "-1", "nan", "inf", "1e3", "1 s", "99999999h"}) CHECK_FALSE(parse_duration(bad));
}

TEST_CASE("others' text cannot steer a terminal") {
    CHECK(printable("a\x1b[2J\n\xc2\x9b\xc3\xa9") == "a\\x1b[2J\\x0a\\xc2\\x9b\xc3\xa9");
    CHECK(printable("\x9b \xe0\x80\x9b \xe2\x82") == "\\x9b \\xe0\\x80\\x9b \\xe2\\x82");
    // A surrogate, the first code past U+10FFFF, and their valid neighbours.
    CHECK(printable("\xed\xa0\x80 \xf4\x90\x80\x80") == "\\xed\\xa0\\x80 \\xf4\\x90\\x80\\x80");
    CHECK(printable("\xed\x9f\xbf \xf4\x8f\xbf\xbf") == "\xed\x9f\xbf \xf4\x8f\xbf\xbf");
    // NOLINTNEXTLINE(misc-misleading-bidirectional)
    CHECK(printable("\xe2\x80\xae \xe2\x81\xa6") == "\\xe2\\x80\\xae \\xe2\\x81\\xa6");
    CHECK(printable("abcdef", 3) == "abc...");
}

TEST_CASE("text is never cut in the middle of a character") {
    const std::string text = "a\u00e9\u20ac\U0001F600";
    std::vector<std::size_t> sizes;
    for (std::size_t most = 0; most <= text.size() + 1; ++most) sizes.push_back(truncated(text, most).size());
    CHECK(sizes == std::vector<std::size_t>{0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10, 10});
    CHECK(printable(text, 4) == "a\u00e9\u20ac...");
    // Bytes that are not UTF-8 lose no more than a character would.
    CHECK(truncated(std::string(20, '\x80'), 10).size() == 7);
}
