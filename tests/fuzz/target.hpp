#pragma once

// Each fuzzer is one file that defines `fuzz`. Refusing input with a Failure is fine; any other exception, a
// sanitizer's report or a failed `expect` is a finding.

#include <string>
#include <string_view>

#include "common/os/descriptor.hpp"

namespace dlaunch {

void fuzz(std::string_view input);

void expect(bool holds, std::string_view promise);

/// Removes the first byte; 0 if there is none.
unsigned take_byte(std::string_view& input);

/// For parsers that take a path.
class MemoryFile {
public:
    explicit MemoryFile(std::string_view content);
    [[nodiscard]] std::string path() const;

private:
    UniqueFd file_;
};

}  // namespace dlaunch
