#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// Spaces out the attempts of a program that fails at once and alike on every rank.
///
/// The first failure gets the other ranks stopped, so not all of them can be seen to fail. Two different ranks in
/// a row of such attempts are taken for all.
class BackOff {
public:
    /// How long to wait after an attempt in which `ranks` failed in the way that `signature` stands for. That is
    /// empty for a failure that was not the program's own.
    [[nodiscard]] Duration after(Duration lasted, const std::string& signature, const std::vector<int>& ranks,
                                 int world_size);

private:
    std::string signature_;
    std::set<int> ranks_;
    int attempts_ = 0;
    Duration pause_{};
};

}  // namespace dlaunch
