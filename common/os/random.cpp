#include "common/os/random.hpp"

#include <unistd.h>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

void fill(void* buffer, std::size_t size) {
    if (::getentropy(buffer, size) != 0) throw_errno("read random bytes");
}

}  // namespace

std::string random_hex(std::size_t bytes) {
    std::string raw(bytes, '\0');
    fill(raw.data(), raw.size());
    return to_hex(raw);
}

std::uint32_t random_below(std::uint32_t bound) {
    std::uint64_t number = 0;
    fill(&number, sizeof number);
    return static_cast<std::uint32_t>(number % bound);
}

}  // namespace dlaunch
