#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "rendezvousd/diagnosis/clock_offsets.hpp"
#include "rendezvousd/diagnosis/straggler_tracker.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/dice.hpp"
#include "tests/unit/rendezvousd/diagnosis/traces.hpp"

using namespace dlaunch;

namespace {

/// Ranks that work, and then meet in one group after another. They are looked at every ten steps.
struct Training {
    using Work = std::function<Duration(int rank, int step)>;

    explicit Training(int ranks) : job{ranks}, clocks(static_cast<std::size_t>(ranks)) {}

    /// Its collectives overlap, as those of a backward pass do, 10 ms apart.
    void meet(const std::string& name, const std::vector<int>& ranks) {
        Duration last{};
        for (const int rank : ranks) last = std::max(last, clock(rank));
        for (const int rank : ranks) {
            Record& record = records[{rank, name}];
            record.size = static_cast<int>(ranks.size());
            for (int bucket = 0; bucket < buckets; ++bucket) record.times.push_back(clock(rank) + bucket * 10ms);
            clock(rank) = last + buckets * 10ms;
        }
    }

    /// In group "0". Only the root waits for the last member, and the others go on as soon as the root has come.
    void broadcast() {
        std::vector<Duration> after = clocks;
        for (int rank = 0; rank < std::ssize(clocks); ++rank) {
            records[{rank, "0"}].times.push_back(clock(rank));
            after[static_cast<std::size_t>(rank)] =
                rank == 0 ? std::ranges::max(clocks) : std::max(clock(0), clock(rank));
        }
        clocks = after;
    }

    void run(int steps, const Work& work) {
        std::vector<int> all(clocks.size());
        std::iota(all.begin(), all.end(), 0);
        for (int step = 0; step < steps; ++step) {
            for (const int rank : all) clock(rank) += work(rank, step);
            for (int count = 0; count < broadcasts; ++count) broadcast();
            for (const int rank : all) clock(rank) += after_broadcasts;
            if (groups.empty()) meet("0", all);
            for (const auto& [name, ranks] : groups) meet(name, ranks);
            if (step % 10 == 9) look();
        }
    }

    void look() {
        const Duration now = std::ranges::max(clocks);
        for (RankTrace& trace : job.status.traces) trace.arrivals.clear();
        for (const auto& [key, record] : records) {
            const std::size_t first = record.times.size() - std::min<std::size_t>(record.times.size(), 100);
            Arrivals arrivals{key.second, backend, record.size, static_cast<std::int64_t>(first) + 1,
                              now - record.times[first]};
            for (std::size_t index = first + 1; index < record.times.size(); ++index) {
                arrivals.gaps.push_back(record.times[index] - record.times[index - 1]);
                if (static_cast<int>(index + 1) % (broadcasts + buckets) == 0)
                    arrivals.step_ends.push_back(static_cast<int>(index - first));
            }
            job.trace(key.first).arrivals.push_back(arrivals);
        }
        tracker.review(job.status, TimePoint{} + 1h + now);
    }

    Duration& clock(int rank) { return clocks.at(static_cast<std::size_t>(rank)); }

    [[nodiscard]] std::string slow() const {
        std::vector<int> ranks;
        for (const auto& [rank, found] : tracker.slow_ranks()) ranks.push_back(rank);
        return number_ranges(ranks);
    }

    struct Record {
        int size = 0;
        std::vector<Duration> times;
    };

    TracedJob job;
    std::vector<Duration> clocks;
    std::map<std::string, std::vector<int>> groups;
    std::string backend = "gloo";
    int buckets = 1;
    int broadcasts = 0;
    Duration after_broadcasts{};
    std::map<std::pair<int, std::string>, Record> records;
    StragglerTracker tracker;
};

Training::Work slow_ranks(std::vector<int> ranks, Duration delay) {
    return [ranks = std::move(ranks), delay](int rank, int) {
        return 100ms + (std::ranges::count(ranks, rank) > 0 ? delay : 0ms);
    };
}

}  // namespace

TEST_CASE("a rank that keeps coming last is named with its delay, however many collectives overlap in a step") {
    Training training{GENERATE(2, 3, 8)};
    training.buckets = GENERATE(1, 5);
    training.run(30, slow_ranks({1}, 300ms));
    REQUIRE(training.slow() == "1");
    const SlowRank& slow = training.tracker.slow_ranks().at(1);
    CHECK(slow.delay == 300ms);
    CHECK(slow.step == 400ms + training.buckets * 10ms);
    CHECK_FALSE(slow.until);

    training.run(30, slow_ranks({}, 0ms));
    CHECK(training.tracker.slow_ranks().at(1).until);
}

TEST_CASE("a slow rank is named although a broadcast holds up some of the others and lets the rest run ahead") {
    Training training{GENERATE(3, 4, 8)};
    training.buckets = GENERATE(1, 5);
    training.broadcasts = GENERATE(1, 2);
    training.after_broadcasts = GENERATE(50ms, 500ms);
    training.run(40, slow_ranks({1}, 300ms));
    REQUIRE(training.slow() == "1");
    CHECK(training.tracker.slow_ranks().at(1).delay == 300ms);
}

TEST_CASE("all ranks of a slow host are named") {
    Training training{8};
    training.run(30, slow_ranks({4, 5, 6, 7}, 100ms));
    CHECK(training.slow() == "4-7");
}

TEST_CASE("uneven work makes no straggler") {
    Training training{GENERATE(2, 3, 4, 16)};
    Dice dice{7};
    SECTION("at random") {
        training.run(2000, [&](int, int) { return Duration{10 + dice.below(500)}; });
    }
    SECTION("in turn") {
        training.run(100,
                     [&](int rank, int step) { return rank == step % std::ssize(training.clocks) ? 1000ms : 100ms; });
    }
    SECTION("with a checkpoint on one rank now and then") {
        training.run(200, [](int rank, int step) { return rank == 0 && step % 5 == 0 ? 9000ms : 100ms; });
    }
    SECTION("with a little more on one rank") { training.run(100, slow_ranks({0}, 21ms)); }
    SECTION("rising with the rank") {
        // Of two ranks, the one with twice the work is slow.
        if (training.clocks.size() > 2) training.run(100, [](int rank, int) { return (rank + 1) * 100ms; });
    }
    CHECK(training.slow().empty());
}

TEST_CASE("a rank that is late only because it waits for the slow one elsewhere is not named") {
    Training training{4};
    SECTION("in another group") {
        training.groups = {{"a1", {0, 1}}, {"a2", {2, 3}}, {"b1", {0, 2}}, {"b2", {1, 3}}};
        training.run(40, slow_ranks({1}, 300ms));
    }
    SECTION("for its messages") {
        training.groups = {{"b1", {0, 2}}, {"b2", {1, 3}}};
        for (const int rank : {0, 2, 3}) training.job.trace(rank).blocked_percent = 70;
        training.run(40, slow_ranks({0, 1}, 300ms));
    }
    CHECK(training.slow() == "1");
}

TEST_CASE("under NCCL, whose times are coarse, only a large delay counts") {
    Training training{4};
    training.backend = "nccl";
    training.run(30, slow_ranks({1}, 150ms));
    CHECK(training.slow().empty());
    training.run(30, slow_ranks({1}, 250ms));
    CHECK(training.slow() == "1");
}

TEST_CASE("a host's times are read by its fastest message, whatever its clock says") {
    ClockOffsets clocks;
    const TimePoint start = TimePoint{} + 1h;
    const Clock::duration skew = GENERATE(as<Clock::duration>{}, -30min, 0s, 1000h);
    const auto hear = [&](Duration sent, Duration delay) {
        return clocks.heard("n1", (start + sent + skew).time_since_epoch().count(), start + sent + delay) - start;
    };
    CHECK(hear(0s, 300ms) == 300ms);
    CHECK(hear(1s, 1ms) == 1001ms);
    CHECK(hear(2s, 800ms) == 2001ms);
    CHECK(hear(70s, 50ms) == 70001ms);
    CHECK(hear(140s, 50ms) == 140050ms);
}
