#include "rendezvousd/job/records.hpp"

#include "common/protocol/codec.hpp"

namespace dlaunch {

std::string encode_record(const Record& record) { return codec::encode(record); }

std::optional<Record> decode_any_record(std::string_view bytes) {
    const auto body = take_frame(bytes);
    return body && bytes.empty() ? codec::decode<Record>(*body, SIZE_MAX) : std::nullopt;
}

}  // namespace dlaunch
