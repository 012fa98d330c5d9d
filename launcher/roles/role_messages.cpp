#include "launcher/roles/role_messages.hpp"

#include "common/protocol/codec.hpp"

namespace dlaunch {

std::string encode_role(const RoleMessage& message) { return codec::encode(message); }
std::optional<RoleMessage> decode_role(std::string_view body) { return codec::decode<RoleMessage>(body, SIZE_MAX); }

}  // namespace dlaunch
