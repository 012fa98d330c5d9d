#include "launcher/options/mpirun_flags.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "common/os/exec.hpp"
#include "launcher/options/setting_reader.hpp"

namespace dlaunch {
namespace {

/// The words that follow one flag.
class FlagValues {
public:
    FlagValues(const std::string& word, std::string_view usage, std::span<const std::string>& rest)
        : flag_{word.substr(0, word.find('='))}, usage_{usage}, rest_{rest} {
        if (flag_.size() < word.size()) attached_ = word.substr(flag_.size() + 1);
        if (attached_ && usage.empty()) reject_input("{} takes no value; write it alone", flag_);
    }

    [[nodiscard]] const std::string& flag() const { return flag_; }

    /// An unset shell variable leaves an empty word, or the next flag in its place.
    Setting first() {
        std::string value = attached_ ? *attached_ : next();
        if (value.empty() || value.starts_with('-'))
            reject_input("{} needs {}, not {}; is a shell variable unset?", flag_, usage_, quote(value));
        return {std::move(value), flag_};
    }

    /// Any word at all, since the value of a variable may be empty or begin with a dash.
    std::string next() {
        if (rest_.empty()) reject_input("{} needs {}", flag_, usage_);
        return std::exchange(rest_, rest_.subspan(1)).front();
    }

private:
    std::string flag_;
    std::string_view usage_;
    std::span<const std::string>& rest_;
    std::optional<std::string> attached_;
};

Translation read_total(FlagValues& values) {
    return {.options = {{"total-ranks", std::to_string(to_number(values.first(), 1, most_total_ranks))}}};
}

Translation read_host_list(FlagValues& values) {
    const Setting list = values.first();
    // DeepSpeed's -H names a file.
    if (contains(list.value, "/")) reject(list, "hosts, as in a:8,b:8; for a file write --hostfile FILE");
    Translation translation{.options = {{"hosts", list.value}}};
    if (is_file(list.value)) {
        translation.warnings.push_back(fmt::format("{} takes {} for a host; for the file of that name write --hostfile",
                                                   list.origin, quote(list.value)));
    }
    return translation;
}

/// Hydra takes both NAME VALUE and NAME=VALUE.
Translation read_hydra_variable(FlagValues& values) {
    const std::string name = values.first().value;
    return {.options = {{"env", contains(name, "=") ? name : name + '=' + values.next()}}};
}

Translation read_mca_parameter(FlagValues& values) {
    const Setting name = values.first();
    return translate_mca_parameter(name, values.next(), values.flag().ends_with("prtemca") ? "PRTE_MCA_" : "OMPI_MCA_");
}

Translation read_report_bindings(FlagValues& values) {
    return {.options = {{"verbose", "1"}},
            .warnings = {values.flag() + " is taken as --verbose, which shows the layout and no CPUs"}};
}

template <Translation (*translate)(const Setting&)>
Translation read_one_value(FlagValues& values) {
    return translate(values.first());
}

struct MpirunFlag {
    /// Between blanks, and without their leading dashes.
    std::string_view names;
    /// What must follow it. Empty for a switch.
    std::string_view usage;
    /// The option of ours that takes its value as it is. A switch gives it 1.
    std::string_view option;
    /// For any other meaning. A flag with neither asks for what dlaunch does in any case.
    Translation (*read)(FlagValues&) = nullptr;
};

// clang-format off
constexpr auto mpirun_flags = std::to_array<MpirunFlag>({
    {"n np c", "a number", "", read_total},
    {"N npernode ppn perhost", "a number", "", read_one_value<translate_ranks_per_node>},
    {"pernode", "", "nproc-per-node"},
    {"map-by", "slot or ppr:N:node", "", read_one_value<translate_mapping>},
    {"rank-by", "slot", "", read_one_value<translate_ranking>},
    {"bind-to", "none, numa, socket, l3cache or core", "", read_one_value<translate_binding>},
    {"oversubscribe", "", "oversubscribe"},
    {"H host hosts", "a list of hosts", "", read_host_list},
    {"hostfile machinefile machine default-hostfile f", "a file", "hostfile"},
    {"iface", "an interface", "network"},
    {"wdir wd", "a folder", "chdir"},
    {"mca gmca omca prtemca", "a name and a value", "", read_mca_parameter},
    {"genv env", "a name and a value", "", read_hydra_variable},
    {"genvlist envlist", "names with commas", "", [](FlagValues& values) { return translate_variables(values.first(), ','); }},
    {"tag-output prepend-rank", "", "label"},
    {"display-map display-allocation print-rank-map", "", "verbose"},
    {"report-bindings", "", "", read_report_bindings},
    {"allow-run-as-root genvall envall nooversubscribe use-hwthread-cpus noprefix disable-x"},
});
// clang-format on

const MpirunFlag* find_mpirun_flag(std::string_view flag) {
    if (!flag.starts_with('-')) return nullptr;
    flag.remove_prefix(flag.starts_with("--") ? 2 : 1);
    const auto has_it = [&](const MpirunFlag& row) { return std::ranges::count(words(row.names), flag) > 0; };
    const auto* row = std::ranges::find_if(mpirun_flags, has_it);
    return row == mpirun_flags.end() ? nullptr : row;
}

Translation translate_flag(const MpirunFlag& row, FlagValues& values) {
    if (row.read != nullptr) return row.read(values);
    if (row.option.empty()) return {};
    return {.options = {{row.option, row.usage.empty() ? "1" : values.first().value}}};
}

}  // namespace

bool is_mpirun_flag(std::string_view flag) { return find_mpirun_flag(flag) != nullptr; }

Translation MpirunReader::read(const std::string& word, std::span<const std::string>& rest) {
    const MpirunFlag& row = *find_mpirun_flag(std::string_view{word}.substr(0, word.find('=')));
    FlagValues values{word, row.usage, rest};
    Translation translation = translate_flag(row, values);
    if (first_flag_.empty()) first_flag_ = values.flag();
    for (const auto& [name, value] : translation.options) {
        if (name == "hosts") hosts_.push_back(value);
        if (name != "nproc-per-node") continue;
        if (!per_node_.value.empty() && per_node_.value != value) {
            reject_input("{} gives each node {} and {} gives it {}; leave one out", per_node_.origin, per_node_.value,
                         values.flag(), value);
        }
        per_node_ = {value, values.flag()};
    }
    std::erase_if(translation.options, [](const Translation::Option& option) { return option.name == "hosts"; });
    return translation;
}

Translation MpirunReader::finish() const {
    if (hosts_.empty()) return {};
    return {.options = {{"hosts", join(hosts_, ",")}}};
}

void MpirunReader::refuse_several_programs(std::span<const std::string> program) const {
    const auto begins_next = [](const std::string& word, const std::string& next) {
        return word == ":" && std::ranges::count(words("-n -np --n --np -N -H -host --host -x -env -wdir"), next) > 0;
    };
    if (first_flag_.empty() || std::ranges::adjacent_find(program, begins_next) == program.end()) return;
    reject_input(
        "dlaunch does not take several programs with `:` between them; start a script that chooses one by $RANK. If "
        "the colon is an argument of {0}, write `-- {0}`",
        printable(program.front()));
}

}  // namespace dlaunch
