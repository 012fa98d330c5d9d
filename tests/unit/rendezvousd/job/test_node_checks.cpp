#include "rendezvousd/job/node_checks.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// Checks 64 healthy nodes, after n17 has been changed.
template <class Change>
std::vector<JobFinding> with_odd_node(const Change& change, int gpus = 8) {
    std::vector<Member> nodes;
    nodes.reserve(64);
    std::vector<const Member*> members;
    members.reserve(64);
    for (int number = 1; number <= 64; ++number) {
        Member& node = nodes.emplace_back();
        node.host = fmt::format("n{}", number);
        node.report = {.version = "1.2.0",
                       .clock_ms = 100000 + number,
                       .gpus = gpus,
                       .gpu_claims = {"0"},
                       .facts = {{"GPU driver", "570"}}};
        if (number == 17) change(node.report);
        members.push_back(&node);
    }
    return check_nodes(members);
}

template <class Change>
std::string only_finding(const Change& change, int gpus = 8) {
    const std::vector<JobFinding> findings = with_odd_node(change, gpus);
    REQUIRE(findings.size() == 1);
    CHECK(findings[0].hosts == std::vector<std::string>{"n17"});
    return fmt::format("{}{}", findings[0].is_error ? "error: " : "warning: ", findings[0].text);
}

}  // namespace

TEST_CASE("healthy nodes give no finding") {
    CHECK(with_odd_node([](NodeReport&) {}).empty());
    CHECK(with_odd_node([](NodeReport& report) { report.gpus.reset(); }).empty());
}

TEST_CASE("the odd node out is named") {
    CHECK(only_finding([](NodeReport& report) { report.facts[0].value = "550"; }) ==
          "warning: GPU driver: 63 nodes agree on 570; n17 differs (550)");
    CHECK(only_finding([](NodeReport& report) { report.gpus = 7; }) ==
          "warning: GPU count: 63 nodes agree on 8; n17 differs (7)");
    CHECK(only_finding([](NodeReport& report) { report.clock_ms -= 42000; }) ==
          "warning: clock: 63 nodes agree on the time; n17 differs (42 s behind)");
    CHECK(only_finding([](NodeReport& report) { report.gpus = 0; }).starts_with("error: n17 has no GPU, but n1, n2"));
}

TEST_CASE("another major version is an error, and another minor one a warning") {
    CHECK(only_finding([](NodeReport& report) { report.version = "2.0.0"; }).starts_with("error: dlaunch version"));
    CHECK(only_finding([](NodeReport& report) { report.version = "1.3.0"; }).starts_with("warning: dlaunch version"));
}

TEST_CASE("what only NCCL would trip over is a warning in a job without GPUs") {
    const auto complain = [](NodeReport& report) { report.findings = {{Severity::error_for_nccl, "no\x1b"}}; };
    CHECK(only_finding(complain, 8) == "error: n17: no\\x1b");
    CHECK(only_finding(complain, 0) == "warning: n17: no\\x1b");
}

TEST_CASE("two nodes with one address are named, unless they share a host's network") {
    const auto container = [](const char* host, const char* own, const char* seen_as) {
        Member member{.host = host, .pid = 1, .addresses = {own}, .report = {.version = "1.2.0"}};
        member.route.local.address = Address::parse("10.0.0.9").value();
        member.route.peer.address = Address::parse(seen_as).value();
        return member;
    };
    const auto findings_of = [](const Member& one, const Member& other) { return check_nodes({&one, &other}); };
    const auto bridged =
        findings_of(container("a", "172.17.0.2", "10.0.0.1"), container("b", "172.17.0.2", "10.0.0.2"));
    REQUIRE(bridged.size() == 1);
    CHECK(bridged.front().text == "a (pid 1) and b (pid 1) both report the address 172.17.0.2");
    CHECK(findings_of(container("a", "10.0.0.1", "10.0.0.1"), container("b", "10.0.0.1", "10.0.0.1")).empty());
    CHECK(findings_of(container("a", "172.17.0.2", "10.0.0.1"), container("b", "172.17.0.3", "10.0.0.2")).empty());
}
