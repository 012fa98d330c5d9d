#include "agent/ssh/session_messages.hpp"

#include <unistd.h>

#include "common/protocol/codec.hpp"
#include "common/protocol/read_frame.hpp"
#include "common/text.hpp"

namespace dlaunch {

std::string encode_session(const SessionMessage& message) { return codec::encode(message); }

std::string encode_marked_session(const SessionMessage& message) {
    return fmt::format("\n{}{}\n{}", session_marker, frame_follows, encode_session(message));
}

std::optional<SessionMessage> decode_session(std::string_view body) { return codec::decode<SessionMessage>(body); }
bool is_later_session_message(std::string_view body) { return codec::is_skippable<SessionMessage>(body); }

std::string read_frame_from_input(std::size_t limit) {
    const std::string bytes = read_frame(STDIN_FILENO, limit);
    std::string_view rest = bytes;
    return std::string{take_frame(rest).value_or("")};
}

}  // namespace dlaunch
