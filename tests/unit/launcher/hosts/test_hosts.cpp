#include "launcher/hosts/host_filter.hpp"
#include "launcher/hosts/hostfile.hpp"
#include "launcher/hosts/text_file.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

std::string summary(const std::vector<Host>& hosts) {
    std::vector<std::string> items;
    items.reserve(hosts.size());
    for (const Host& host : hosts) {
        items.push_back(fmt::format("{}{}{}{}{}", host.user.empty() ? "" : host.user + '@', host.name,
                                    host.slots ? fmt::format("*{}", *host.slots) : "",
                                    host.port ? fmt::format(" port {}", *host.port) : "",
                                    host.gpus.empty() ? "" : '/' + number_ranges(host.gpus)));
    }
    return join(items, " ");
}

std::string read(const std::string& bytes) {
    TemporaryFolder folder;
    return summary(parse_hostfile(read_text(folder.write("hosts", bytes), "hostfile"), "hosts"));
}

std::string as_utf16(const std::string& ascii, bool big_endian) {
    std::string bytes;
    for (const char letter : ascii) bytes += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
    return bytes;
}

}  // namespace

TEST_CASE("every dialect of hostfile") {
    CHECK(read("a slots=4 max_slots=8\nb max-slots = 2 # note\nme@c cpu=1 port=22\n") == "a*4 b*2 me@c*1 port 22");
    CHECK(read("a:4 user=me binding=none\nb : 2\nc\n") == "me@a*4 b*2 c");
    CHECK(read("// note\na /* one\ntwo */\nb count=3") == "a b*3");
    CHECK(read("gpu[08-10] slots=2\n") == "gpu08*2 gpu09*2 gpu10*2");
    CHECK(read("fd00::1\n[fd00::2]:4\nme@fd00::3 slots=2\nfd00:: slots=1") ==
          "fd00::1 fd00::2*4 me@fd00::3*2 fd00::*1");
    CHECK(summary(parse_host_list("a:8,b:8, n[1,3]:2,[::1]:2")) == "a*8 b*8 n1*2 n3*2 ::1*2");
}

TEST_CASE("a host that is named again keeps its place and adds its slots") {
    CHECK(read("a\nb\nA\na:2\n") == "a*4 b");
    CHECK(read("n1.east\nn1.west\nn1\n") == "n1.east n1.west n1");
}

TEST_CASE("hostfiles as people save them") {
    const std::string text = "a\tSlots=2 \r\n\r\n  b:3";
    for (const std::string& bytes :
         {text, "\xef\xbb\xbf" + text, "\xff\xfe" + as_utf16(text, false), "\xfe\xff" + as_utf16(text, true),
          as_utf16(text, false), as_utf16(text, true), std::string{"a\xc2\xa0slots=2\rb:3\r"}}) {
        CHECK(read(bytes) == "a*2 b*3");
    }
}

TEST_CASE("a broken UTF-16 character is never dropped from a host's name") {
    const std::string half_a_pair{'\0', '\xdc'};
    const std::string bytes = as_utf16("no", false) + half_a_pair + as_utf16("de1\n", false);
    TemporaryFolder folder;
    CHECK(read_text(folder.write("hosts", bytes), "hostfile") == "no\uFFFDde1\n");
    CHECK(mentions(failure_of([&] { return read(bytes); }), "hosts:1"));
}

TEST_CASE("a bad line is reported with its file, line and token") {
    for (const auto& [line, token] :
         std::vector<std::pair<std::string, std::string>>{{"b slots=0", "'slots=0'"},
                                                          {"b slot=2", "'slot=2'"},
                                                          {"b 8", "'8'"},
                                                          {"b:x", "'b:x'"},
                                                          {"b:2 slots=2", "'slots=2'"},
                                                          {"b[2-1]", "'2-1'"},
                                                          {"-oProxyCommand=x", "'-oProxyCommand=x'"},
                                                          {"$(id)", "'$(id)'"},
                                                          {"-x@b", "'-x@b'"},
                                                          {"b slots=2 max_slots=1", "max_slots"}}) {
        const std::string message = failure_of([text = "a\n" + line] { return read(text); });
        CAPTURE(message);
        CHECK(message.starts_with("hosts:2: "));
        CHECK(mentions(message, token));
    }
    CHECK(mentions(failure_of([] { return read("# nothing\n"); }), "names no host"));
    CHECK(mentions(failure_of([] { return read("n[1-99999999999]"); }), "at most"));
    CHECK(mentions(failure_of([] { return read_text("/dev/zero", "hostfile"); }), "larger than"));
}

TEST_CASE("DeepSpeed's include and exclude") {
    const std::vector<Host> hosts = parse_host_list("a:4,b:4,c");
    const auto filtered = [&](const char* include, const char* exclude) {
        return summary(filter_hosts(hosts, include, exclude));
    };
    CHECK(filtered("b:2,0,2@a", "") == "a*4 b*2/0,2");
    CHECK(filtered("", "a@b:1") == "b*3/0,2-3 c");
    CHECK(filtered("", "a:0,1,2,3") == "b*4 c");
    CHECK(filtered("", "a,c") == "b*4");
    CHECK(filtered("a:0-2,b : 1, 3 c", "") == "a*3/0-2 b*2/1,3 c");
    CHECK(summary(filter_hosts(parse_host_list("n[1-4]"), "", "n[1,3-4]")) == "n2");
    CHECK(summary(filter_hosts(parse_host_list("fd00::1,fd00::2"), "fd00::1@fd00::2:1", "")) == "fd00::1 fd00::2*1/1");
    for (const char* bad : {"a:", "a:-1", "a:2-1", "a:0-4"})
        CHECK(mentions(failure_of([&] { return filtered(bad, ""); }), "no slot"));
    const std::string endless = join(std::vector<std::string>(513, "c:0-4095"), "@");
    CHECK(mentions(failure_of([&] { return filter_hosts(hosts, endless, ""); }), "times in all"));
    CHECK(mentions(failure_of([&] { return filtered("", "@"); }), "not among the hosts"));
    CHECK(mentions(failure_of([&] { return filtered("a:4", ""); }), "no slot '4'"));
    CHECK(mentions(failure_of([&] { return filtered("d", ""); }), "not among the hosts"));
    CHECK(mentions(failure_of([&] { return filtered("a", "b"); }), "exclude each other"));
    CHECK(mentions(failure_of([&] { return filtered("", "a@b@c"); }), "leaves no host"));
}
