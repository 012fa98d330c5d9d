#include <functional>
#include <set>

#include "common/text.hpp"
#include "rendezvousd/diagnosis/link_comparison.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

constexpr LinkResult fast_link{LinkResult::Outcome::measured, 10'000'000'000, 10'000'000'000};
constexpr LinkResult slow_link{LinkResult::Outcome::measured, 1'000'000'000, 1'000'000'000};
constexpr LinkResult stalled_link{LinkResult::Outcome::stalled};

using LinkFindings = std::map<int, std::string>;

LinkFindings compare_links_of(int count, const std::function<LinkResult(const std::set<int>&)>& link) {
    std::vector<LinkComparison::Node> nodes(static_cast<std::size_t>(count));
    for (int number = 0; LinkComparison::Node & node : nodes) node.host = node.address = fmt::format("n{}", number++);
    LinkComparison comparison{nodes};
    for (auto pairs = comparison.next_pairs(); !pairs.empty(); pairs = comparison.next_pairs()) {
        std::set<int> busy;
        for (const NodePair pair : pairs) {
            busy.insert({pair.caller, pair.answerer});
            comparison.record(pair, link({pair.caller, pair.answerer}));
        }
        CHECK(busy.size() == 2 * pairs.size());
    }
    LinkFindings findings;
    for (int node = 0; node < count; ++node) {
        if (const auto finding = comparison.finding_for(node)) findings[node] = finding->text;
    }
    return findings;
}

}  // namespace

TEST_CASE("the one node whose link is slow or broken is singled out, wherever it is") {
    for (int count = 3; count < 9; ++count) {
        for (int bad = 0; bad < count; ++bad) {
            for (const LinkResult& result : {slow_link, stalled_link, LinkResult{}}) {
                const LinkFindings findings =
                    compare_links_of(count, [&](const auto& pair) { return pair.contains(bad) ? result : fast_link; });
                REQUIRE(findings.size() == 1);
                CHECK(findings.at(bad).starts_with(result.rate > 0 ? "its link is slow: at best 1.0 Gbit/s"
                                                                   : "its link is broken"));
            }
        }
    }
}

TEST_CASE("a sound node between two slow ones is cleared by another partner") {
    const LinkFindings findings = compare_links_of(
        8, [](const auto& pair) { return pair.contains(1) || pair.contains(3) ? slow_link : fast_link; });
    CHECK(findings.size() == 2);
    CHECK_FALSE(findings.contains(2));
}

TEST_CASE("links that are all alike, and a node that is merely busy, are no finding") {
    for (const int count : {1, 2, 5}) CHECK(compare_links_of(count, [](const auto&) { return slow_link; }).empty());
    const LinkResult busy{LinkResult::Outcome::measured, slow_link.rate, fast_link.rate};
    CHECK(compare_links_of(4, [&](const auto& pair) { return pair.contains(1) ? busy : fast_link; }).empty());
}

TEST_CASE("a link that stalls between two nodes only names both") {
    for (const int count : {2, 5}) {
        CHECK(compare_links_of(count, [](const auto& pair) {
                  return pair == std::set{0, 1} ? stalled_link : fast_link;
              }) == LinkFindings{{0, "connects to n1, but no data passes"}, {1, "connects to n0, but no data passes"}});
    }
}
