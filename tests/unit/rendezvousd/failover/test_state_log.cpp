#include "rendezvousd/failover/state_log.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/dice.hpp"

using namespace dlaunch;

namespace {

using Model = std::map<std::pair<std::string, std::string>, std::string>;

/// A stand-in for etcd, which gives out a few records at a time.
struct Records {
    std::map<std::int64_t, std::string> by_offset;
    LogSpan span;

    StateLog::Fetch fetch() {
        return [this](LogSpan wanted) {
            std::vector<LogRecord> page;
            for (auto at = by_offset.lower_bound(wanted.first); at != by_offset.lower_bound(wanted.end); ++at) {
                if (page.size() < 7) page.push_back({at->first, at->second});
            }
            return page;
        };
    }

    void commit(const LogChange& change) {
        for (const LogRecord& record : change.records) {
            REQUIRE(record.bytes.size() <= StateLog::most_record_bytes);
            by_offset[record.offset] = record.bytes;
        }
        span = change.span;
        by_offset.erase(by_offset.begin(), by_offset.lower_bound(span.first));
    }

    Model load(StateLog& log) {
        Model found;
        for (const JournalEntry& entry : log.load(span, fetch()))
            REQUIRE(found.emplace(std::pair{entry.user, entry.name}, entry.bytes.value_or("erased")).second);
        return found;
    }
};

}  // namespace

TEST_CASE("a log gives back what was put into it, and stays within a few times its size") {
    Dice dice{GENERATE(1U, 2U, 3U)};
    Records records;
    StateLog log;
    Model model;
    std::size_t most_stored = 0;
    for (int turn = 0; turn < 2000; ++turn) {
        std::vector<JournalEntry> batch;
        for (int count = dice.below(5); count > 0; --count) {
            // "a" with "11" and "a1" with "1" are different entries.
            JournalEntry entry{.user = dice.below(2) == 0 ? "a" : "a1", .name = std::to_string(dice.below(40))};
            const auto size = static_cast<std::size_t>(dice.below(dice.below(80) == 0 ? 1'500'000 : 100));
            model.erase({entry.user, entry.name});
            if (dice.below(4) > 0)
                model[{entry.user, entry.name}] = entry.bytes.emplace(size, static_cast<char>(dice.below(256)));
            batch.push_back(std::move(entry));
        }
        records.commit(log.append(batch, records.fetch()));
        std::size_t stored = 0;
        for (const auto& [name, bytes] : model) stored += bytes.size();
        most_stored = std::max(most_stored, stored);
        REQUIRE(static_cast<std::size_t>(records.span.end - records.span.first) < 3 * most_stored + (2U << 20U));
        if (dice.below(100) == 0) REQUIRE((records.load(log) == model));
    }
    CHECK((records.load(log) == model));
    CHECK(records.span.first > 0);
}

TEST_CASE("a log packs many small batches into few records") {
    Records records;
    StateLog log;
    for (int number = 0; number < 5000; ++number)
        records.commit(log.append({{.name = std::to_string(number), .bytes = "x"}}, records.fetch()));
    CHECK(records.by_offset.size() < 1000);
    CHECK(records.load(log).size() == 5000);
}

TEST_CASE("a log that lacks any of its records is refused") {
    Records records;
    StateLog log;
    for (const std::size_t size : {std::size_t{1}, 2 * StateLog::most_record_bytes, std::size_t{1}})
        records.commit(log.append({{.name = std::to_string(size), .bytes = std::string(size, 'x')}}, records.fetch()));
    REQUIRE(records.by_offset.size() == 5);
    for (const auto& [offset, bytes] : records.by_offset) {
        Records damaged = records;
        damaged.by_offset.erase(offset);
        CHECK_THROWS_AS(damaged.load(log), StateLog::Damage);
    }
}
