#pragma once

// The parts of the PMIx standard's ABI that dlaunch uses, as a client and as a server, so that building it takes no
// MPI.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/os/environment.hpp"

namespace dlaunch::pmix {

inline constexpr int success = 0;
inline constexpr int not_supported = -47;
/// A call that could have ended later has ended already.
inline constexpr int operation_succeeded = -157;

inline constexpr std::uint16_t string_type = 3;
inline constexpr std::uint16_t uint32_type = 14;
inline constexpr std::uint16_t rank_type = 40;
inline constexpr std::uint32_t any_rank = UINT32_MAX - 1;

struct Process {
    std::array<char, 256> space{};
    std::uint32_t rank = 0;
};

struct Value {
    std::uint16_t type = 0;
    /// A union, which begins with the pointer to a string or with a number.
    alignas(void*) std::array<char, 3 * sizeof(void*)> data{};
};

struct Info {
    std::array<char, 512> key{};
    std::uint32_t flags = 0;
    Value value;
};

/// It points into `text`.
[[nodiscard]] Value text_value(const char* text);
[[nodiscard]] Value number_value(std::uint32_t number, std::uint16_t type = uint32_type);
/// Empty, or 0, for a value of another type.
[[nodiscard]] std::string text_of(const Value& value);
[[nodiscard]] std::uint32_t number_of(const Value& value);

/// Where the library may be: on the loader's path, or beside a bin folder of PATH.
[[nodiscard]] std::vector<std::string> usual_library_names(const Environment& environment);

}  // namespace dlaunch::pmix
