#include "rendezvousd/store/journal.hpp"
#include "rendezvousd/store/records.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("entries that are put in one turn of the loop make one batch, with the latest of each name") {
    using enum JournalEntry::Kind;
    EventLoop loop;
    std::vector<JournalEntry> batch;
    Journal journal{loop, [&](std::vector<JournalEntry> sent) {
                        batch = std::move(sent);
                        loop.stop();
                    }};
    journal.put({job, "alice", "1", "old"});
    journal.put({member, "alice", "1/0", "written"});
    journal.put({job, "alice", "1", "new"});
    journal.put({member, "alice", "1/0"});
    bool saved = false;
    journal.when_saved([&] { saved = true; });
    loop.run();

    REQUIRE(batch.size() == 2);
    CHECK(batch[0].bytes == "new");
    CHECK(batch[1].name == "1/0");
    CHECK_FALSE(batch[1].bytes);
    CHECK_FALSE(saved);
    journal.committed();
    CHECK(saved);
}

TEST_CASE("a queue and a cached reply come back from their records, and are not taken for each other") {
    const std::vector<std::string> items{"first", "", std::string{"\0\xff", 2}};
    const std::string queue = encode_record(QueueRecord{items});
    const std::string reply = encode_record(CachedReplyRecord{7, {.values = items}});
    CHECK(decode_queue_record(queue).value().items == items);
    CHECK(decode_reply_record(reply).value().serial == 7);
    CHECK(decode_reply_record(reply).value().reply.values == items);
    CHECK_FALSE(decode_queue_record(reply));
    CHECK_FALSE(decode_reply_record(queue));
}
