#pragma once

// What the values of mpirun's --map-by, --rank-by, --bind-to and --mca mean to dlaunch.

#include <string>
#include <string_view>
#include <vector>

#include "common/protocol/job_messages.hpp"
#include "launcher/options/setting.hpp"

namespace dlaunch {

/// The limit of -n: the most ranks on each of the most nodes.
constexpr int most_total_ranks = most_members * most_ranks_per_member;

/// The options of ours that stand for one flag of mpirun's.
struct Translation {
    struct Option {
        /// The long name, without the dashes.
        std::string_view name;
        /// It is never empty. A switch has "1".
        std::string value;
    };
    std::vector<Option> options;
    /// How the effect differs from mpirun's.
    std::vector<std::string> warnings;
};

// Each throws a Failure that gives our form, for a value whose meaning dlaunch cannot have.

/// For the value of -N.
[[nodiscard]] Translation translate_ranks_per_node(const Setting& count);
[[nodiscard]] Translation translate_mapping(const Setting& policy);
[[nodiscard]] Translation translate_ranking(const Setting& policy);
[[nodiscard]] Translation translate_binding(const Setting& policy);
/// For a list of NAME or NAME=VALUE.
[[nodiscard]] Translation translate_variables(const Setting& list, char separator);
/// `prefix` makes a variable of the parameter's name, as OMPI_MCA_ does.
[[nodiscard]] Translation translate_mca_parameter(const Setting& name, const std::string& value,
                                                  std::string_view prefix);

}  // namespace dlaunch
