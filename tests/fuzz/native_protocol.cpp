// Bodies of frames, each after one byte of length. All decoders read each, and a store carries out what it can.

#include "agent/launch_messages.hpp"
#include "common/protocol/control_messages.hpp"
#include "common/protocol/frame.hpp"
#include "common/protocol/greeting.hpp"
#include "rendezvousd/store/native_requests.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {
namespace {

template <class Decode, class Encode>
void round_trip(std::string_view body, Decode decode, Encode encode) {
    const auto message = decode(body);
    if (!message) return;
    const std::string frame = encode(*message);
    std::string_view rest = frame;
    const auto again = decode(take_frame(rest).value_or(""));
    expect(again && rest.empty() && encode(*again) == frame, "a message survives being sent on");
}

}  // namespace

void fuzz(std::string_view input) {
    constexpr std::size_t capacity = 2000;
    Store store{capacity};
    while (!input.empty()) {
        const std::size_t length = take_byte(input);
        const std::string_view body = input.substr(0, length);
        input.remove_prefix(body.size());
        round_trip(body, decode_greeting, encode_greeting);
        round_trip(body, decode_store, encode_store);
        round_trip(body, decode_job, encode_job);
        round_trip(body, decode_control, encode_control);
        round_trip(body, decode_launch, encode_launch);

        auto message = decode_store(body);
        auto* request = message ? std::get_if<StoreRequest>(&*message) : nullptr;
        if (request != nullptr && find_flaw(*request).empty()) static_cast<void>(apply(store, *request));
        expect(store.used_bytes() <= capacity, "the store stays within its capacity");
    }
}

}  // namespace dlaunch
