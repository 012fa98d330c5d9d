#include "agent/launch_messages.hpp"
#include "common/protocol/codec.hpp"
#include "common/protocol/control_messages.hpp"
#include "common/protocol/store_messages.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

struct Known {
    int number = 0;
};
struct AddedOptional {
    int number = 0;
};
struct AddedRequired {
    static constexpr bool required = true;
    int number = 0;
};

using EarlierSet = std::variant<Known>;
using LaterSet = std::variant<Known, AddedOptional, AddedRequired>;

std::string body_of(const LaterSet& message) { return codec::encode(message).substr(frame_header_bytes); }

std::string body_of_type(std::int64_t type) {
    codec::Writer writer;
    writer.put(type);
    return writer.bytes;
}

}  // namespace

TEST_CASE("an earlier release may skip an optional message, but not a required one") {
    for (const LaterSet& added : {LaterSet{AddedOptional{7}}, LaterSet{AddedRequired{7}}}) {
        CHECK_FALSE(codec::decode<EarlierSet>(body_of(added)));
        CHECK(codec::is_skippable<EarlierSet>(body_of(added)) == std::holds_alternative<AddedOptional>(added));
    }
}

TEST_CASE("the release that adds a message reads it, of either kind") {
    CHECK(to_hex(body_of(AddedRequired{7})) == "84010e");  // Type 66.
    CHECK(std::get<AddedRequired>(*codec::decode<LaterSet>(body_of(AddedRequired{7}))).number == 7);
    CHECK(std::get<AddedOptional>(*codec::decode<LaterSet>(body_of(AddedOptional{7}))).number == 7);
    CHECK_FALSE(codec::is_skippable<LaterSet>(body_of(AddedOptional{7})));
}

TEST_CASE("each set skips the types from its own end up to 63") {
    const auto check = [](bool (*is_later)(std::string_view), std::int64_t size) {
        for (std::int64_t type = -1; type < 130; ++type)
            CHECK(is_later(body_of_type(type)) == (type >= size && type < 64));
        CHECK_FALSE(is_later(""));
    };
    check(is_later_store_message, std::variant_size_v<StoreMessage>);
    check(is_later_job_message, std::variant_size_v<JobMessage>);
    check(is_later_control_message, std::variant_size_v<ControlMessage>);
    check(is_later_launch_message, std::variant_size_v<LaunchMessage>);
}
