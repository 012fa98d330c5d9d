#include "common/codec.hpp"
#include "common/greeting.hpp"
#include "common/job_messages.hpp"
#include "common/store_messages.hpp"

namespace dlaunch {

std::string encode_greeting(const Greeting& message) { return codec::encode(message); }
std::optional<Greeting> decode_greeting(std::string_view body) { return codec::decode<Greeting>(body); }

std::string encode_store(const StoreMessage& message) { return codec::encode(message); }
std::optional<StoreMessage> decode_store(std::string_view body) { return codec::decode<StoreMessage>(body); }

std::string encode_job(const JobMessage& message) { return codec::encode(message); }
std::optional<JobMessage> decode_job(std::string_view body) { return codec::decode<JobMessage>(body); }

}  // namespace dlaunch
