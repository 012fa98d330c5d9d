#include "agent/plan/task_binding.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "agent/plan/cpu_binding.hpp"
#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// A program that binds its tasks to CPUs unless it is told otherwise.
struct Binder {
    /// A variable that its tasks have.
    const char* variable;
    const char* name;
    const char* cure;
};

/// The innermost first: mpirun's tasks inherit a scheduler's variables.
constexpr std::array<Binder, 5> binders{{
    {"OMPI_COMM_WORLD_RANK", "mpirun", "give mpirun --bind-to none"},
    {"PALS_LOCAL_SIZE", "mpiexec", "give mpiexec --cpu-bind none"},
    {"FLUX_TASK_RANK", "Flux", "give flux run --cores-per-task or --exclusive"},
    {"SLURM_CPU_BIND", "Slurm", "ask for more with --cpus-per-task, of sbatch and of any srun of your own"},
    {"LSB_BIND_CPU_LIST", "LSF", "ask bsub for more slots, or for -R 'affinity[core(N)]'"},
}};

const Binder* find_binder(const Environment& environment) {
    const auto* const found =
        std::ranges::find_if(binders, [&](const Binder& binder) { return environment.contains(binder.variable); });
    return found == binders.end() ? nullptr : found;
}

/// The number of cores that these CPUs are threads of.
int count_cores(const std::vector<int>& cpus) {
    std::set<std::string> cores;
    for (const int cpu : cpus) {
        cores.insert(read_file(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu))
                         .value_or(std::to_string(cpu)));
    }
    return static_cast<int>(cores.size());
}

}  // namespace

std::optional<Finding> judge_task_binding(const Environment& environment, int ranks, int cores, int host_cores) {
    const Binder* binder = find_binder(environment);
    if (binder == nullptr || ranks <= cores || cores >= host_cores) return std::nullopt;
    return Finding{
        Severity::warning,
        fmt::format("{} ranks share the {} that {} has bound dlaunch to", ranks, count_of(cores, "core"), binder->name),
        binder->cure};
}

void check_task_binding(const Environment& environment, int ranks, NodeReport& report) {
    if (ranks < 2 || find_binder(environment) == nullptr) return;
    const std::vector<int> own = allowed_cpus();
    // The first process has all the CPUs of the host, or of the container.
    const std::vector<int> unbound = allowed_cpus(1);
    if (own.empty() || own.size() >= unbound.size()) return;
    if (auto finding = judge_task_binding(environment, ranks, count_cores(own), count_cores(unbound)))
        report.findings.push_back(std::move(*finding));
}

}  // namespace dlaunch
