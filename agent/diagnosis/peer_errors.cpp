#include "agent/diagnosis/peer_errors.hpp"

#include <algorithm>
#include <array>

#include "common/text.hpp"

namespace dlaunch {
namespace {

struct PeerErrorText {
    std::string_view words;
    PeerError meaning;
    /// A download fails in the same words, so one of `peer_libraries` must be named too.
    bool is_common = false;
};

constexpr std::array peer_libraries{"gloo",        "c10d", "TCPStore", "NCCL", "torch.distributed", "torch/distributed",
                                    "the store at"};

// Versions are PyTorch's. Timeouts come first, since a rank that has timed out closes its connections and says so too.
// clang-format off
constexpr auto peer_error_texts = std::to_array<PeerErrorText>({
    // Gloo, 2.5 to 2.16.
    {"ms for recv operation to complete", PeerError::late},
    {"ms for send operation to complete", PeerError::late},
    {"Application timeout caused pair closure", PeerError::late},
    // monitored_barrier, on the rank that checks and on those that came; 1.13 to 2.16.
    {"failed to pass monitoredBarrier in", PeerError::late},
    {"successfully reached monitoredBarrier", PeerError::late},
    // NCCL's watchdog, up to 2.14; then its successor in 2.15 and 2.16.
    {"Watchdog caught collective operation timeout", PeerError::late},
    {"dump signal due to a collective timeout", PeerError::late},
    {"due to timeout - ", PeerError::late, true},
    {"Operation timed out after", PeerError::late, true},
    // NCCL's start, up to 2.14: the group's first rank never came.
    {"retrieving ncclUniqueId from", PeerError::late},
    // The store, 2.5 to 2.16.
    {"wait timeout after", PeerError::late, true},

    // Gloo, 1.13 to 2.16, in the rank whose tensor is the smaller.
    {"op.preamble.length <= op.nbytes", PeerError::other_size},

    // Gloo, 2.5 to 2.16; the store over TLS, in 2.16.
    {"Connection closed by peer", PeerError::gone},
    {"Gloo connectFullMesh failed", PeerError::gone},
    {"TLS connection closed by peer", PeerError::gone},
    // NCCL itself, and PyTorch's gloss on ncclRemoteError.
    {"remote process exited", PeerError::gone},
    {"remote process exiting prematurely", PeerError::gone},
    {"Connection closed by remote peer", PeerError::gone},
    {"NET/IB: Got completion from peer", PeerError::gone},
    // The store: two texts of 2.5, and that of 2.8 to 2.16.
    {"failed to recv, got 0 bytes", PeerError::gone},
    {"failed to format addr, unknown family=0", PeerError::gone},
    {"Connection was likely closed", PeerError::gone},
    // The kernel's words, through any of them.
    {"Connection reset by peer", PeerError::gone, true},
    {"Socket closed", PeerError::gone, true},
    {"Broken pipe", PeerError::gone, true},
});
// clang-format on

}  // namespace

PeerError find_peer_error(std::string_view text) {
    const bool names_library =
        std::ranges::any_of(peer_libraries, [&](const char* name) { return contains(text, name); });
    for (const PeerErrorText& known : peer_error_texts) {
        if (contains(text, known.words) && (names_library || !known.is_common)) return known.meaning;
    }
    return PeerError::none;
}

}  // namespace dlaunch
