#include "common/os/random.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

/// At most 256, which the kernel gives whole.
std::string random_bytes(std::size_t count) {
    std::string bytes(count, '\0');
    // glibc has no function for it before 2.25, and Linux no such call before 3.17.
    if (::syscall(SYS_getrandom, bytes.data(), count, 0) == std::ssize(bytes)) return bytes;
    bytes = read_file("/dev/urandom", count).value_or("");
    if (bytes.size() != count) throw_errno("read /dev/urandom on {}", this_host());
    return bytes;
}

}  // namespace

std::string random_hex(std::size_t bytes) { return to_hex(random_bytes(bytes)); }

std::uint32_t random_below(std::uint32_t bound) {
    std::uint64_t number = 0;
    std::memcpy(&number, random_bytes(sizeof number).data(), sizeof number);
    return static_cast<std::uint32_t>(number % bound);
}

}  // namespace dlaunch
