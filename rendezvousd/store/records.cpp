#include "rendezvousd/store/records.hpp"

#include <variant>

#include "rendezvousd/job/record_codec.hpp"

namespace dlaunch {
namespace {

/// A record's position here is its type on disk.
using AnyStoreRecord = std::variant<QueueRecord, CachedReplyRecord>;

}  // namespace

std::string encode_record(QueueRecord record) { return codec::encode(AnyStoreRecord{std::move(record)}); }
std::string encode_record(CachedReplyRecord record) { return codec::encode(AnyStoreRecord{std::move(record)}); }

std::optional<QueueRecord> decode_queue_record(std::string_view bytes) {
    return decode_record<AnyStoreRecord, QueueRecord>(bytes);
}

std::optional<CachedReplyRecord> decode_reply_record(std::string_view bytes) {
    return decode_record<AnyStoreRecord, CachedReplyRecord>(bytes);
}

}  // namespace dlaunch
