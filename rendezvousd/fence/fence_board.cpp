#include "rendezvousd/fence/fence_board.hpp"

#include <utility>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Agents are at most one fence apart, and each repeats two.
constexpr std::size_t most_open_fences = 3;
constexpr std::size_t longest_protocol_name = 32;

}  // namespace

FenceBoard::Outcome FenceBoard::enter(int party, std::size_t parties, const FenceEntry& piece) {
    if (piece.number < 0 || piece.number < completed_) return Outcome::pending;
    if (piece.number == completed_) return piece.last ? Outcome::repeated : Outcome::pending;
    if (!open_.contains(piece.number) && open_.size() == most_open_fences) return Outcome::pending;

    const std::string protocol = truncated(piece.protocol, longest_protocol_name);
    OpenFence& fence = open_.try_emplace(piece.number, OpenFence{protocol}).first->second;
    if (fence.protocol != protocol) return Outcome::other_protocol;
    fence.is_awaited |= piece.awaited;
    Entry& entry = fence.entries[party];
    if (std::cmp_greater_equal(piece.offset, most_fence_bytes)) return Outcome::too_large;
    // What is repeated on a new link is the same as before.
    if (entry.is_whole || piece.offset != std::ssize(entry.bytes)) return Outcome::pending;
    if (fence.bytes + piece.bytes.size() > most_fence_bytes) return Outcome::too_large;

    entry.bytes += piece.bytes;
    fence.bytes += piece.bytes.size();
    entry.is_whole = piece.last;
    if (!piece.last || ++fence.whole_entries < parties) return Outcome::pending;
    complete(piece.number);
    return Outcome::completed;
}

void FenceBoard::complete(int number) {
    std::string result;
    result.reserve(open_.at(number).bytes);
    for (const auto& [party, entry] : open_.at(number).entries) result += entry.bytes;
    result_.swap(result);
    completed_ = number;
    open_.erase(open_.begin(), open_.upper_bound(number));
}

std::optional<FenceResult> FenceBoard::read(const FenceRead& request) const {
    if (completed_ < 0 || request.number != completed_ || request.offset < 0 || request.offset > std::ssize(result_))
        return std::nullopt;
    const auto offset = static_cast<std::size_t>(request.offset);
    return FenceResult{request.attempt, completed_, request.offset, result_.substr(offset, fence_piece_bytes),
                       result_.size() - offset <= fence_piece_bytes};
}

bool FenceBoard::has_entered(int party) const {
    return has_announced(party) && open_.rbegin()->second.entries.at(party).is_whole;
}

std::size_t FenceBoard::bytes() const {
    std::size_t total = result_.size();
    for (const auto& [number, fence] : open_) total += fence.bytes;
    return total;
}

}  // namespace dlaunch
