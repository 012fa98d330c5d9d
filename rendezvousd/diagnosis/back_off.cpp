#include "rendezvousd/diagnosis/back_off.hpp"

#include <algorithm>

namespace dlaunch {
namespace {

/// Importing PyTorch from a shared disk can take most of this.
constexpr Duration at_once = 30s;
constexpr Duration first_pause = 500ms;
constexpr Duration longest_pause = 30s;

}  // namespace

Duration BackOff::after(Duration lasted, const std::string& signature, const std::vector<int>& ranks, int world_size) {
    if (signature != signature_ || lasted > at_once) *this = {};
    if (signature.empty() || lasted > at_once) return {};
    signature_ = signature;
    ranks_.insert(ranks.begin(), ranks.end());
    if (++attempts_ > 1 && std::ssize(ranks_) >= std::min(world_size, 2))
        pause_ = std::clamp(2 * pause_, first_pause, longest_pause);
    return pause_;
}

}  // namespace dlaunch
