#pragma once

#include <array>
#include <string>
#include <vector>

#include "rendezvousd/job/member.hpp"

namespace dlaunch {

/// Decides whether the interfaces that NCCL and Gloo would pick by themselves can work. Where they can, they
/// are left alone: they are often a fast fabric, and the path to MASTER_ADDR only the management network.
class LibraryCheck {
public:
    LibraryCheck() = default;
    explicit LibraryCheck(const std::vector<const Member*>& members);

    /// One address for each Library: the first member's pick, for the others to try from theirs. Empty where settled.
    [[nodiscard]] std::vector<std::string> addresses_to_try() const;

    void record(const std::vector<int>& stranded_libraries);

    /// The libraries that must be moved to another interface. All nodes move together, since one left on another
    /// network could not be reached either.
    [[nodiscard]] std::vector<int> stranded() const;

private:
    std::array<std::string, library_count> first_picks_;
    std::array<bool, library_count> stranded_{};
};

}  // namespace dlaunch
