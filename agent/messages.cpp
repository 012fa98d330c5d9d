#include "agent/launch_messages.hpp"
#include "agent/mpi/pmix_messages.hpp"
#include "agent/node/gpu_inventory.hpp"
#include "agent/process/keeper_messages.hpp"
#include "common/protocol/codec.hpp"

namespace dlaunch {

std::string encode_keeper(const KeeperMessage& message) { return codec::encode(message); }
std::optional<KeeperMessage> decode_keeper(std::string_view body) { return codec::decode<KeeperMessage>(body); }

std::string encode_pmix(const PmixMessage& message) { return codec::encode(message); }
std::optional<PmixMessage> decode_pmix(std::string_view body) { return codec::decode<PmixMessage>(body); }

std::string encode_launch(const LaunchMessage& message) { return codec::encode(message); }
std::optional<LaunchMessage> decode_launch(std::string_view body) { return codec::decode<LaunchMessage>(body); }
bool is_later_launch_message(std::string_view body) { return codec::is_skippable<LaunchMessage>(body); }

std::string encode_inventory(const GpuInventory& inventory) {
    return codec::encode(std::variant<GpuInventory>{inventory});
}

std::optional<GpuInventory> decode_inventory(std::string_view frame) {
    const auto message = codec::decode<std::variant<GpuInventory>>(take_frame(frame).value_or(""));
    return message ? std::optional{std::get<GpuInventory>(*message)} : std::nullopt;
}

}  // namespace dlaunch
