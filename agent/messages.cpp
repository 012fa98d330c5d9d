#include "agent/keeper_messages.hpp"
#include "agent/launch_messages.hpp"
#include "common/codec.hpp"

namespace dlaunch {

std::string encode_keeper(const KeeperMessage& message) { return codec::encode(message); }
std::optional<KeeperMessage> decode_keeper(std::string_view body) { return codec::decode<KeeperMessage>(body); }

std::string encode_launch(const LaunchMessage& message) { return codec::encode(message); }
std::optional<LaunchMessage> decode_launch(std::string_view body) { return codec::decode<LaunchMessage>(body); }

}  // namespace dlaunch
