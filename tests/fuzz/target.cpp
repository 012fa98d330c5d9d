#include "tests/fuzz/target.hpp"

#include <sys/mman.h>

#include "common/failure.hpp"

namespace dlaunch {

void expect(bool holds, std::string_view promise) {
    if (!holds) throw std::logic_error{fmt::format("it is not so that {}", promise)};
}

unsigned take_byte(std::string_view& input) {
    if (input.empty()) return 0;
    const auto byte = static_cast<unsigned char>(input.front());
    input.remove_prefix(1);
    return byte;
}

MemoryFile::MemoryFile(std::string_view content) : file_{::memfd_create("fuzz", MFD_CLOEXEC)} {
    expect(write_all(file_.get(), content) == 0, "a file can be made in memory");
}

std::string MemoryFile::path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

}  // namespace dlaunch

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    try {
        dlaunch::fuzz({reinterpret_cast<const char*>(data), size});
    } catch (const dlaunch::Failure& failure) {
        dlaunch::expect(failure.code() == dlaunch::exit_code::bad_input, "bad input exits 2");
        dlaunch::expect(!dlaunch::contains(failure.what(), "\x1b"), "an error cannot drive the terminal");
    }
    return 0;
}
