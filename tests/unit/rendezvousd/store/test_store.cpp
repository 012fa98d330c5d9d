#include "common/protocol/store_messages.hpp"
#include "rendezvousd/store/barriers.hpp"
#include "rendezvousd/store/store.hpp"
#include "rendezvousd/store/torch_parser.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Tickets = std::vector<Ticket>;
using Strings = std::vector<std::string>;

namespace {

std::string little_endian(std::uint64_t number) { return {reinterpret_cast<const char*>(&number), sizeof number}; }
std::string torch_string(const std::string& text) { return little_endian(text.size()) + text; }
std::string handshake() { return {"\x00\xce\xf7\x85\x3c", 5}; }

}  // namespace

TEST_CASE("a refused write changes nothing, and deleting makes room") {
    Store store{1000};
    REQUIRE(store.set("a", std::string(500, 'x')) == WriteError::none);
    Strings pairs{"small", "1", "large", std::string(500, 'x')};
    CHECK(store.multi_set(pairs) == WriteError::store_full);
    CHECK(store.append("a", std::string(500, 'x')) == WriteError::store_full);
    CHECK(store.queue_push("q", std::string(500, 'x')) == WriteError::store_full);
    CHECK(store.count() == 1);
    CHECK(store.get("a")->size() == 500);

    CHECK(store.erase("a"));
    for (int round = 0; round < 100; ++round) {
        REQUIRE(store.queue_push("q", std::string(700, 'x')) == WriteError::none);
        REQUIRE(store.queue_pop("q"));
    }
}

TEST_CASE("empty keys and values still fill a store") {
    Store store{10000};
    int pushed = 0;
    while (pushed < 1000 && store.queue_push("", "") == WriteError::none) ++pushed;
    CHECK(pushed < 1000);
}

TEST_CASE("a waiter wakes once, after its last key, and never after a cancel") {
    Store store;
    store.wait(1, Strings{"a", "b", "a"});
    store.wait(2, Strings{"a", "c"});
    REQUIRE(store.set("a", "") == WriteError::none);
    CHECK(store.take_woken().empty());
    CHECK(store.cancel(2) == Strings{"c"});
    REQUIRE(store.set("c", "") == WriteError::none);
    REQUIRE(store.add("b", 0).error == WriteError::none);
    REQUIRE(store.set("b", "") == WriteError::none);
    CHECK(store.take_woken() == Tickets{1});
}

TEST_CASE("the defects of PyTorch's own server are not copied") {
    Store store;
    store.wait(1, Strings{"absent"});
    CHECK_FALSE(store.compare_set("absent", "old", "new").stored);
    REQUIRE(store.wait_for_count(2, "barrier", 2) == WriteError::none);
    REQUIRE(store.add("barrier", 0).error == WriteError::none);
    CHECK(store.take_woken().empty());
}

TEST_CASE("a barrier refuses an arrival that contradicts it, and forgets one that leaves") {
    Barriers barriers;
    CHECK(barriers.arrive(1, "b", 3, 0).tickets.empty());
    CHECK(mentions(barriers.arrive(2, "b", 4, 1).failure, "waiting for 3 members, not 4"));
    CHECK(mentions(barriers.arrive(3, "b", 3, 0).failure, "already has member 0"));
    CHECK(mentions(barriers.arrive(4, "b", 3, 3).failure, "has no member 3"));
    CHECK(barriers.arrive(5, "b", 3, 1).tickets.empty());
    barriers.withdraw(5);
    CHECK(barriers.arrive(6, "b", 3, 2).tickets.empty());

    const Barriers::Release release = barriers.arrive(7, "b", 3, 1);
    CHECK(release.tickets == Tickets{1, 6, 7});
    CHECK(release.failure.empty());
}

TEST_CASE("a barrier with a nameless member counts but does not guess") {
    Barriers barriers;
    CHECK(barriers.arrive(1, "b", 3, std::nullopt).tickets.empty());
    CHECK(barriers.time_out(1).failure == "barrier 'b' timed out with 1 of 3 members");
}

TEST_CASE("PyTorch's requests are the same however the stream is cut") {
    const std::string stream = handshake() + "\x0b" + little_endian(2) + torch_string("a") + torch_string("") +
                               torch_string("b") + torch_string("value") + "\x04" + torch_string("n") +
                               little_endian(UINT64_MAX) + "\x07";
    for (std::size_t piece = 1; piece <= stream.size(); ++piece) {
        TorchParser parser;
        std::vector<TorchRequest> requests;
        std::string held;
        for (std::size_t start = 0; start < stream.size(); start += piece) {
            held += stream.substr(start, piece);
            std::string_view rest = held;
            while (auto request = parser.next(rest)) requests.push_back(*request);
            held = std::string{rest};
        }
        REQUIRE(requests.size() == 4);
        CHECK(requests[1].strings == Strings{"a", "", "b", "value"});
        CHECK(requests[2].number == -1);
        CHECK(requests[3].op == TorchOp::count_keys);
    }
}

TEST_CASE("one request of PyTorch's cannot grow without bound") {
    TorchParser parser;
    const std::string pair = torch_string("k") + torch_string(std::string(store_limit::value_bytes, 'x'));
    std::string stream = handshake() + "\x0b" + little_endian(100);
    for (int count = 0; count < 9; ++count) stream += pair;
    std::string_view rest = stream;
    while (parser.next(rest)) {
    }
    CHECK(mentions(parser.error(), "a request of over"));
}
