#include "launcher/plan/mpirun_variables.hpp"

#include <array>
#include <span>

#include "common/failure.hpp"
#include "launcher/options/shell_words.hpp"

namespace dlaunch {
namespace {

constexpr std::array hostfile_variables{"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile",
                                        "I_MPI_HYDRA_HOST_FILE", "HYDRA_HOST_FILE"};
constexpr std::array slot_variables{"OMPI_MCA_orte_set_default_slots", "I_MPI_PERHOST"};
constexpr std::array login_program_variables{"OMPI_MCA_plm_rsh_agent", "OMPI_MCA_orte_rsh_agent",
                                             "OMPI_MCA_plm_ssh_agent", "PRTE_MCA_plm_ssh_agent",
                                             "PRTE_MCA_plm_rsh_agent"};
constexpr std::array login_argument_variables{"OMPI_MCA_plm_rsh_args",
                                              "OMPI_MCA_plm_ssh_args",
                                              "PRTE_MCA_plm_ssh_args",
                                              "PRTE_MCA_plm_rsh_args",
                                              "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
                                              "HYDRA_LAUNCHER_EXTRA_ARGS",
                                              "HYDRA_LAUNCH_EXTRA_ARGS"};

std::vector<Setting> read_variables(std::span<const char* const> names, const Environment& environment) {
    std::vector<Setting> found;
    for (const char* name : names) {
        if (const auto value = lookup(environment, name)) found.push_back({*value, name});
    }
    return found;
}

/// Those that --mca has set, and then those that dlaunch has inherited, if it heeds them.
std::vector<Setting> read_login_variables(std::span<const char* const> names, const Options& options,
                                          const Environment& environment) {
    std::vector<Setting> found = read_variables(names, from_assignments(options.spec.extra_environment));
    if (!stands_in_for_mpirun(options, environment)) return found;
    for (Setting& inherited : read_variables(names, environment)) found.push_back(std::move(inherited));
    return found;
}

/// The words after ssh in a value such as "ssh -q : rsh", whose colons part alternatives.
std::vector<std::string> arguments_of_login_program(const Setting& program, const Options& options) {
    std::vector<std::string> command = split_shell_words(program).words;
    command.erase(std::ranges::find(command, ":"), command.end());
    if (command.empty()) return {};
    if (std::filesystem::path{split(command.front(), ':').front()}.filename() == "ssh")
        return {command.begin() + 1, command.end()};
    if (options.launcher) return {};
    reject_input(
        "{} has mpirun log in with {}, and dlaunch logs in only with ssh; if the hosts run sshd, add --launcher ssh. "
        "Under Kubeflow, use an MPIJob of version v2beta1",
        program.origin, quote(command.front()));
}

}  // namespace

bool is_mpi_job_launcher(const Environment& environment) { return lookup(environment, "K_MPI_JOB_ROLE") == "launcher"; }

bool stands_in_for_mpirun(const Options& options, const Environment& environment) {
    return options.spec.in_mpiruns_place || is_mpi_job_launcher(environment);
}

std::optional<Setting> find_default_hostfile(const Environment& environment) {
    const std::vector<Setting> files = read_variables(hostfile_variables, environment);
    for (const Setting& file : files) {
        if (file.value == files.front().value) continue;
        reject_input("{} and {} name different hostfiles; choose one with --hostfile", files.front().origin,
                     file.origin);
    }
    return files.empty() ? std::nullopt : std::optional{files.front()};
}

std::optional<std::string> find_hostfile_variable(const Environment& environment) {
    const std::vector<Setting> files = read_variables(hostfile_variables, environment);
    return files.empty() ? std::nullopt : std::optional{files.front().origin};
}

std::optional<int> find_default_slots(const Environment& environment) {
    for (const Setting& slots : read_variables(slot_variables, environment)) {
        // Words such as `cores` count CPUs, which never set the number of ranks.
        const auto count = parse_integer(slots.value);
        if (count && *count >= 1 && *count <= most_ranks_per_member) return static_cast<int>(*count);
    }
    return std::nullopt;
}

std::vector<std::string> find_ssh_arguments(const Options& options, const Environment& environment) {
    const std::vector<Setting> programs = read_login_variables(login_program_variables, options, environment);
    std::vector<std::string> arguments;
    if (!programs.empty()) arguments = arguments_of_login_program(programs.front(), options);
    for (const Setting& more : read_login_variables(login_argument_variables, options, environment)) {
        // Slurm puts an option of srun's into Hydra's variables. ssh has no long options.
        if (more.value.starts_with("--")) continue;
        extend(arguments, split_shell_words(more).words);
        break;
    }
    return arguments;
}

}  // namespace dlaunch
