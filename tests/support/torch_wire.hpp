#pragma once

// The fields of PyTorch's store protocol, as its client writes them.

#include <cstdint>
#include <string>

namespace dlaunch {

template <class Number>
std::string wire(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof number};
}

inline std::string wire_text(const std::string& text) { return wire<std::uint64_t>(text.size()) + text; }

}  // namespace dlaunch
