#pragma once

// The flags of Open MPI's, MPICH's and Intel MPI's mpirun that dlaunch takes, each in terms of its own options.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/mpirun_values.hpp"

namespace dlaunch {

/// Whether the flag, with one dash or two, is among those.
[[nodiscard]] bool is_mpirun_flag(std::string_view flag);

/// Reads the flags of mpirun's on one command line. Its functions throw a Failure that gives our form.
class MpirunReader {
public:
    /// Translates a word whose flag `is_mpirun_flag`, and takes its values off the front of `rest`.
    [[nodiscard]] Translation read(const std::string& word, std::span<const std::string>& rest);

    /// What only all of the flags together can say: the hosts of every -H.
    [[nodiscard]] Translation finish() const;

    /// Throws if the words from PROGRAM on name several programs, as in `a : -n 2 b`.
    void refuse_several_programs(std::span<const std::string> program) const;

    /// The first flag that was read. Empty if there was none.
    [[nodiscard]] const std::string& first_flag() const { return first_flag_; }

private:
    std::string first_flag_;
    std::vector<std::string> hosts_;
    /// The ranks of a node, and the flag that gave them.
    Setting per_node_;
};

}  // namespace dlaunch
