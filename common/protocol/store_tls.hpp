#pragma once

// What the ranks' store and its clients agree on under --store-tls.

#include <cstdint>
#include <string_view>

namespace dlaunch::store_tls {

inline constexpr std::string_view feature = "--store-tls";

/// The identity of a client's key says which protocol it speaks inside TLS.
inline constexpr std::string_view torch_identity = "torch.distributed.TCPStore.psk.v1";
inline constexpr std::string_view native_identity = "dlaunch-store";

/// The variable that gives a rank the key of `native_identity`.
inline constexpr std::string_view native_key_variable = "DLAUNCH_STORE_PSK";

/// The answer to a PING in the clear that tells PyTorch 2.16 to use TLS.
inline constexpr std::uint32_t torch_refusal = 0x7F4C5352;

}  // namespace dlaunch::store_tls
