#include "common/protocol/codec.hpp"
#include "common/protocol/control_messages.hpp"
#include "common/protocol/greeting.hpp"
#include "common/protocol/job_messages.hpp"
#include "common/protocol/store_messages.hpp"

namespace dlaunch {

std::string encode_greeting(const Greeting& message) { return codec::encode(message); }
std::optional<Greeting> decode_greeting(std::string_view body) { return codec::decode<Greeting>(body); }

std::string encode_store(const StoreMessage& message) { return codec::encode(message); }
std::optional<StoreMessage> decode_store(std::string_view body) { return codec::decode<StoreMessage>(body); }
bool is_later_store_message(std::string_view body) { return codec::is_skippable<StoreMessage>(body); }

std::string encode_job(const JobMessage& message) { return codec::encode(message); }
std::optional<JobMessage> decode_job(std::string_view body) { return codec::decode<JobMessage>(body); }

std::size_t memory_of(const JobMessage& message) {
    return std::visit([](const auto& record) { return sizeof(record) + codec::heap_bytes(record); }, message);
}

std::size_t memory_of(const RankState& rank) { return sizeof(rank) + codec::heap_bytes(rank); }
std::size_t memory_of(const RankTrace& trace) { return sizeof(trace) + codec::heap_bytes(trace); }

std::size_t wire_bytes(const AttemptEntry& attempt) {
    codec::Writer writer;
    writer.put(attempt);
    return writer.bytes.size();
}

bool is_order(const JobMessage& message) {
    const auto is_any_of = [&]<class... Messages>() { return (std::holds_alternative<Messages>(message) || ...); };
    return is_any_of.operator()<OpenStore, Probe, FreePort, Round, Stop, Standby, Dismissed, Verdict, Forgotten>();
}

bool is_later_job_message(std::string_view body) { return codec::is_skippable<JobMessage>(body); }

std::string encode_control(const ControlMessage& message) { return codec::encode(message); }
std::optional<ControlMessage> decode_control(std::string_view body) { return codec::decode<ControlMessage>(body); }
bool is_later_control_message(std::string_view body) { return codec::is_skippable<ControlMessage>(body); }

}  // namespace dlaunch
