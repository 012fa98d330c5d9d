#include "common/random.hpp"

#include <unistd.h>

#include <vector>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

void fill(void* buffer, std::size_t size) {
    if (::getentropy(buffer, size) != 0) throw_errno("read random bytes");
}

}  // namespace

std::string random_hex(std::size_t bytes) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::vector<unsigned char> raw(bytes);
    fill(raw.data(), raw.size());
    std::string hex;
    for (const unsigned char byte : raw) hex += cat(digits[byte >> 4U], digits[byte & 0xfU]);
    return hex;
}

std::uint32_t random_below(std::uint32_t bound) {
    std::uint64_t number = 0;
    fill(&number, sizeof number);
    return static_cast<std::uint32_t>(number % bound);
}

}  // namespace dlaunch
