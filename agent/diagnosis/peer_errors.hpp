#pragma once

#include <string_view>

namespace dlaunch {

/// What an error says about another rank.
enum class PeerError {
    none,
    gone,
    late,
    /// Its tensor in a collective is not the size of this rank's.
    other_size,
};

/// Recognises the words in which Gloo, NCCL and the store say that the trouble is with a peer.
[[nodiscard]] PeerError find_peer_error(std::string_view text);

}  // namespace dlaunch
