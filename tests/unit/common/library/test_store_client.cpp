#include <future>
#include <thread>

#include "common/os/thread_callback.hpp"
#include "dlaunch/store.hpp"
#include "rendezvousd/server/standing_service.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

/// A real daemon on loopback, in a thread.
class RunningDaemon {
public:
    RunningDaemon() = default;
    RunningDaemon(const RunningDaemon&) = delete;
    RunningDaemon& operator=(const RunningDaemon&) = delete;
    ~RunningDaemon() { stop_.poster()(); }

    [[nodiscard]] StoreClient client() const { return {"127.0.0.1", port_}; }

private:
    EventLoop loop_;
    StandingService service_{loop_, listen_on({Address::loopback(), 0}), nullptr,
                             {},    [](const std::string&) {},           nullptr};
    std::uint16_t port_ = service_.address().port;
    ThreadCallback stop_{loop_, [this] { loop_.stop(); }};
    std::jthread thread_{[this] { loop_.run(); }};
};

}  // namespace

TEST_CASE("every operation of the native client") {
    const RunningDaemon daemon;
    StoreClient store = daemon.client();

    store.set("a", std::string{"1\0", 2});
    CHECK(store.get("a") == std::string{"1\0", 2});
    CHECK_FALSE(store.get("b"));
    store.multi_set({"n/2", "n/1"}, {"4", ""});
    store.append("n/2", "0");
    CHECK(store.add("n/2", 2) == 42);
    CHECK(store.multi_get({"n/1", "n/2"}) == Strings{"", "42"});
    CHECK(store.list("n/") == Strings{"n/1", "n/2"});
    CHECK_FALSE(store.compare_set("n/2", "41", "x"));
    CHECK(store.compare_set("n/2", "42", "x"));
    CHECK(store.check({"a", "n/1"}));
    CHECK(store.erase("a"));
    CHECK_FALSE(store.erase("a"));
    CHECK_FALSE(store.check({"a", "n/1"}));
    CHECK(store.count() == 2);

    store.queue_push("q", "first");
    store.queue_push("q", "second");
    CHECK(store.queue_length("q") == 2);
    CHECK(store.queue_pop("q") == "first");
    CHECK(store.queue_pop("q") == "second");
    CHECK_FALSE(store.queue_pop("q"));
}

TEST_CASE("a refusal or a timeout explains itself, and the connection goes on") {
    const RunningDaemon daemon;
    StoreClient store = daemon.client();
    store.set("text", "x");
    CHECK(mentions(failure_of([&] { return store.add("text", 1); }), "decimal number"));
    CHECK(mentions(failure_of([&] { store.set(std::string(9000, 'k'), ""); }), "at most 8192 bytes"));
    CHECK(failure_of([&] { store.wait({"text", "later"}, 1ms); }) == "timed out waiting for 'later'");
    store.set("large", std::string(store_limit::value_bytes, 'x'));
    CHECK(store.get("large")->size() == store_limit::value_bytes);
}

TEST_CASE("one barrier keeps clients in step, round after round") {
    const RunningDaemon daemon;
    constexpr int members = 4;
    const auto take_part = [&](int member) {
        StoreClient store = daemon.client();
        for (int round = 1; round <= 50; ++round) {
            store.add("arrivals", 1);
            store.barrier("step", members, member, 10min);
            if (store.add("arrivals", 0) != round * members) return false;
            store.barrier("step", members, member, 10min);
        }
        return true;
    };
    std::vector<std::future<bool>> results;
    results.reserve(members);
    for (int member = 0; member < members; ++member)
        results.push_back(std::async(std::launch::async, take_part, member));
    for (auto& result : results) CHECK(result.get());
}
