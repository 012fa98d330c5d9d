#include "rendezvousd/store/reply_frame.hpp"

#include "common/protocol/codec.hpp"

namespace dlaunch {

ReplyFrame::ReplyFrame(StoreReply reply) : own_{encode_store(std::move(reply))} {}

ReplyFrame::ReplyFrame(std::int64_t request_id, Store& store, const std::vector<std::string>& keys) {
    // These are the fields of a StoreReply.
    codec::Writer writer{std::string(frame_header_bytes, '\0')};
    writer.put(StoreMessage{StoreReply{}}.index());
    writer.put(request_id);
    writer.put(StoreStatus::ok);
    writer.put(keys.size());
    std::size_t value_bytes = 0;
    std::size_t shared_bytes = 0;
    for (const std::string& key : keys) {
        const std::string* value = store.get(key);
        value_bytes += value != nullptr ? value->size() : 0;
        if (value == nullptr || value_bytes > store_limit::message_bytes) {
            shared_.clear();
            own_ = encode_store(value == nullptr ? StoreReply{.id = request_id, .status = StoreStatus::missing}
                                                 : StoreReply{.id = request_id,
                                                              .status = StoreStatus::refused,
                                                              .reason = std::string{reply_too_long}});
            return;
        }
        if (value->size() < SharedValues::least_bytes) {
            writer.put(*value);
            continue;
        }
        writer.put(value->size());
        shared_.push_back({writer.bytes.size(), store.shared_values().share(key, *value)});
        shared_bytes += value->size();
    }
    writer.put(0);
    writer.put(std::string{});

    own_ = std::move(writer.bytes);
    seal_frame(own_, shared_bytes);
}

void ReplyFrame::send_to(Stream& stream) const {
    const std::string_view own = own_;
    std::size_t sent = 0;
    for (const auto& [offset, value] : shared_) {
        stream.send(own.substr(sent, offset - sent));
        stream.send_shared(value);
        sent = offset;
    }
    stream.send(own.substr(sent));
}

}  // namespace dlaunch
