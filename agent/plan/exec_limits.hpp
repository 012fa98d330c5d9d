#pragma once

#include <cstddef>

#include "agent/plan/spec.hpp"
#include "agent/plan/survey.hpp"

namespace dlaunch {

/// The most that Linux gives a program for its arguments and variables together, however large its stack may be.
inline constexpr std::size_t most_exec_bytes = 6U << 20U;

/// What one argument, or one NAME=VALUE, counts against that: its text, its final zero and a pointer.
[[nodiscard]] constexpr std::size_t exec_bytes(std::size_t length) { return length + 1 + sizeof(char*); }

/// Throws a Failure if this node could never start the program with its arguments and variables.
/// The few short ones that differ between ranks are not counted.
void check_exec_limits(const AgentSpec& spec, const Survey& survey);

}  // namespace dlaunch
