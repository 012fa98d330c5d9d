#include "agent/rendezvous/wait_advice.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

AgentSpec peer_at(const std::string& endpoint, Rendezvous::Hosting hosting, std::vector<std::string> allocation = {}) {
    return {.rendezvous = {.hosting = hosting, .hosts = {endpoint}, .allocation = std::move(allocation)},
            .master_name = endpoint};
}

}  // namespace

TEST_CASE("an endpoint outside the allocation is none of the job's nodes") {
    using enum Rendezvous::Hosting;
    const std::vector<std::string> nodes{"n1", "n1", "n2"};
    CHECK(advise_on_unreached_daemon(peer_at("login", elsewhere, nodes), false) ==
          "login is none of the job's nodes (n1, n2), unless it is another name of one; meet at n1 instead");
    CHECK(advise_on_unreached_daemon(peer_at("N2.example", if_local, nodes), false).empty());
    CHECK(advise_on_unreached_daemon(peer_at("n1-ib", if_local, nodes), true).empty());
    CHECK(advise_on_missing_nodes(peer_at("login", elsewhere, nodes)).empty());
}

TEST_CASE("without an allocation, a peer says that the endpoint is not its own") {
    using enum Rendezvous::Hosting;
    CHECK(mentions(advise_on_unreached_daemon(peer_at("head", if_local), false), "is_host=1"));
    CHECK(mentions(advise_on_unreached_daemon(peer_at("head", first_node), false), "head is not an address of"));
    CHECK(advise_on_unreached_daemon(peer_at("head", elsewhere), false).empty());
}

TEST_CASE("a loopback endpoint is a likely cause, but not that of a launcher or a standing daemon") {
    AgentSpec spec = peer_at("localhost", Rendezvous::Hosting::elsewhere);
    CHECK(mentions(advise_on_unreached_daemon(spec, false), "leads each host to itself"));
    CHECK(mentions(advise_on_missing_nodes(spec), "leads each host to itself"));
    spec.master_name.clear();
    CHECK(advise_on_unreached_daemon(spec, false).empty());
}
