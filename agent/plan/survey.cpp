#include "agent/plan/survey.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "agent/node/cgroup.hpp"
#include "agent/node/descriptor_needs.hpp"
#include "agent/node/library_network.hpp"
#include "agent/node/node_health.hpp"
#include "agent/plan/cpu_binding.hpp"
#include "agent/plan/exec_limits.hpp"
#include "agent/plan/grid_engine_gpus.hpp"
#include "agent/plan/mpi_programs.hpp"
#include "agent/plan/old_pytorch.hpp"
#include "agent/plan/task_binding.hpp"
#include "agent/plan/user_variables.hpp"
#include "agent/plan/working_directory.hpp"
#include "common/failure.hpp"
#include "common/net/name_lookup.hpp"
#include "common/net/socket.hpp"
#include "common/os/exec.hpp"
#include "common/os/random.hpp"
#include "common/protocol/frame.hpp"
#include "common/version.hpp"

namespace dlaunch {
namespace {

bool counts_cpus(const RankCount& count, const GpuGrant& grant) {
    using enum RankCount::Rule;
    return count.rule == cpus || (count.rule == gpus_else_cpus && grant.gpus.empty());
}

void count_ranks(const RankCount& count, int gpus_per_rank, Survey& survey) {
    using enum RankCount::Rule;
    const int granted = static_cast<int>(survey.gpus.gpus.size());
    if (count.rule == given) {
        survey.ranks = count.given;
        survey.ranks_source = count.source;
    } else if (counts_cpus(count, survey.gpus)) {
        survey.ranks = std::clamp(static_cast<int>(allowed_cpus().size()), 1, cpu_quota("/").value_or(INT_MAX));
    } else if (granted > 0) {
        survey.ranks = std::max(granted / gpus_per_rank, 1);
        if (count.rule == gpus_else_one)
            survey.ranks_source =
                fmt::format("one per {} in {}", gpus_per_rank > 1 ? fmt::format("{} GPUs", gpus_per_rank) : "GPU",
                            survey.gpus.source);
    } else if (count.rule != gpus_else_one) {
        reject_input("--nproc-per-node gpu, but {} has no GPU for this job; give a number instead", this_host());
    }
}

void bind_cpus(BindingPolicy::Cpus mode, const GpuGrant& node_grant, Survey& survey) {
    const auto topology = load_topology();
    if (!topology) {
        survey.report.findings.push_back(
            {Severity::warning, "--numa-binding needs hwloc 2, so the ranks are not bound", "install libhwloc15"});
        return;
    }
    const std::vector<int> allowed = allowed_cpus();
    for (RankBinding& binding : survey.bindings)
        binding.cpus = choose_cpus(mode, *topology, allowed, binding.gpus, node_grant.gpus);
}

void survey_gpus(const AgentSpec& spec, const ClaimGpus& claim, Survey& survey) {
    const BindingPolicy& policy = spec.binding;
    const bool unwanted = policy.gpus == BindingPolicy::Gpus::none && spec.ranks.rule == RankCount::Rule::given;
    const GpuInventory inventory =
        !unwanted && may_have_gpus(survey.environment) ? take_gpu_inventory() : GpuInventory{};
    const GpuGrant node_grant =
        keep_to_grid_engine_grant(find_grant(survey.environment, inventory), survey.environment, survey.report);
    survey.gpus = take_share(node_grant, spec.gpu_share);
    count_ranks(spec.ranks, policy.gpus_per_rank, survey);
    AgentSpec as_granted = spec;
    as_granted.binding.gpus_per_rank = gpus_per_rank(survey.gpus, spec, survey.ranks, survey.environment);
    const int granted = static_cast<int>(survey.gpus.gpus.size());
    if (claim && policy.gpus != BindingPolicy::Gpus::none) {
        const int needed = count_needed_gpus(survey.gpus, as_granted, survey.ranks);
        survey.gpus = claim({inventory, node_grant, survey.gpus, needed, survey.environment}, survey.report);
    }
    survey.bindings = bind_gpus(survey.gpus, as_granted, survey.ranks);
    report_gpus(survey.gpus, inventory, survey.bindings, as_granted, survey.environment, survey.report);
    if (survey.report.gpus) survey.report.gpus = granted;  // Nodes do not differ because other jobs are on some.
    if (policy.cpus && survey.report.gpus > 0 && policy.gpus != BindingPolicy::Gpus::whole_node)
        bind_cpus(*policy.cpus, node_grant, survey);
}

/// Agents of --launcher local share one machine.
bool crosses_hosts(const AgentSpec& spec) {
    return spec.members + spec.recovery.spares > 1 && spec.gpu_share.count == 1;
}

void survey_network(const AgentSpec& spec, Survey& survey) {
    survey.interfaces = list_interfaces();
    survey.addresses = outward_addresses(survey.interfaces);
    if (!spec.network.empty()) {
        const std::vector<Interface> chosen = select_network(survey.interfaces, spec.network);
        survey.addresses = chosen.front().address.is_loopback() ? std::vector{chosen.front().address.text()}
                                                                : outward_addresses(chosen);
        for (const Library library : {nccl, gloo}) {
            if (!user_chose_interface(library, survey.environment))
                name_interface(library, chosen.front().name, survey.environment);
        }
    }
    if (!spec.local_address.empty()) survey.addresses = {spec.local_address};

    if (!crosses_hosts(spec)) return;
    survey.library_addresses.resize(library_count);
    if (!user_chose_interface(nccl, survey.environment)) {
        const auto interface = predict_nccl_interface(survey.interfaces, survey.environment);
        survey.library_addresses[nccl] = (interface ? interface->address : Address::loopback()).text();
    }
    if (!user_chose_interface(gloo, survey.environment)) {
        survey.library_addresses[gloo] =
            predict_gloo_address(survey.interfaces, resolve_within(this_host(), 1s).addresses).text();
    }
}

/// As a value of --chdir. A function of dlaunch.run needs no file, so it may run on a node that lacks the caller's
/// folder.
std::string choose_directory(const AgentSpec& spec, const std::filesystem::path& base, NodeReport& report) {
    const bool may_move = spec.program.kind == Program::Kind::python_call && spec.directory.empty() && !base.empty();
    if (!may_move || ::access(base.c_str(), X_OK) == 0) return spec.directory;
    report.findings.push_back({Severity::warning,
                               fmt::format("there is no {}, so ranks run in the home folder", quote(base.native())),
                               "send a project's folder with sync=, or choose a folder with chdir="});
    return "~";
}

void survey_store(const AgentSpec& spec, Survey& survey) {
    if (spec.store_tls) {
        drop_empty_tls_variables(survey.environment);
        survey.store_keys.emplace(spec.store_secret, spec.hosted_store, survey.environment);
    }
    if (!spec.hosted_store && (spec.store_tls || find_own_tls(survey.environment) != OwnTls::none))
        check_pytorch_has_tls(spec, survey.command, survey.environment, survey.report);
}

/// The user's script, where the command is an interpreter.
std::filesystem::path program_file(const Program& program, const Command& command) {
    const bool script_follows = !program.arguments.empty() && program.arguments.front().ends_with(".py");
    if (command.words.size() == 1)
        return script_follows && is_file(program.arguments.front()) ? std::filesystem::path{program.arguments.front()}
                                                                    : command.path;
    return command.script;
}

/// Turns a Join that the daemon would hang up on into a small one, whose fault says why.
void fail_if_too_large(Join& join) {
    constexpr std::size_t room_to_grow = 32;  // For the times and counts that are filled in as it is sent.
    const std::size_t bytes = encode_job(join).size() - frame_header_bytes + room_to_grow;
    if (bytes <= job_frame_limit) return;
    join.fault = {exit_code::bad_input,
                  fmt::format("{} needs {} bytes to describe itself to the daemon, and may use {}; shorten --role, "
                              "--local-addr or CUDA_VISIBLE_DEVICES",
                              join.host, bytes, job_frame_limit)};
    join.role.clear();
    join.addresses.clear();
    join.report = {.version = join.report.version};
}

}  // namespace

Survey begin_survey(const AgentSpec& spec, const Environment& environment, const std::filesystem::path& base) {
    Survey survey{.report = {.version = std::string{version}, .errors_are_fatal = spec.errors_are_fatal}};
    survey.environment = add_extra_variables(environment, from_assignments(spec.extra_environment), survey.report);
    try {
        survey.directory =
            enter_working_directory(base, choose_directory(spec, base, survey.report), survey.environment);
    } catch (const Failure& failure) {
        survey.fault = {failure.code(), failure.what()};
    }
    return survey;
}

Survey survey_node(const AgentSpec& spec, Survey survey, const ClaimGpus& claim) {
    survey.is_unprepared = survey.fault.has_value();
    if (survey.is_unprepared) return survey;
    try {
        survey.command = resolve_program(spec.program, {.environment = &survey.environment,
                                                        .may_be_elsewhere = spec.wrapper.wraps_all(),
                                                        .python_from_path = survey.setup_chose_python});
        if (!spec.wrapper.words.empty()) {
            survey.wrapped = resolve_wrapper(spec.wrapper, survey.command, survey.environment);
            // Otherwise only the round will tell whether this node needs the wrapper.
            if (spec.wrapper.wraps_all()) survey.fault = survey.wrapped.fault;
        }
        survey.links_mpi = links_mpi(survey.command.path);
        survey_store(spec, survey);
        survey_gpus(spec, claim, survey);
        check_exec_limits(spec, survey);
        require_descriptors({.own_ranks = survey.ranks});
        // One rank for each hardware thread is what was asked for.
        if (!counts_cpus(spec.ranks, survey.gpus)) check_task_binding(survey.environment, survey.ranks, survey.report);
        if (survey.ranks > 1) forget_mpi_identity(survey.environment);
        if (spec.members > 1 || !spec.network.empty()) survey_network(spec, survey);
        check_interface_choices(survey.environment, survey.report);
        if (survey.report.gpus > 0) check_limits("/", survey.report);
        if (crosses_hosts(spec)) {
            report_mtu(survey.interfaces, survey.environment, survey.report);
            report_program_hash(spec.program.name, program_file(spec.program, survey.command), survey.report);
        }
    } catch (const Failure& failure) {
        survey.fault = {failure.code(), failure.what()};
    }
    return survey;
}

Join make_join(const AgentSpec& spec, const Survey& survey) {
    const bool alone = spec.rendezvous.hosting == Rendezvous::Hosting::alone;
    Join join{.agent = random_hex(16),
              .host = this_host(),
              .pid = ::getpid(),
              .members = spec.members,
              .node_rank = spec.node_rank,
              .task = spec.task,
              .ranks = survey.ranks,
              .role = spec.role,
              .max_restarts = spec.max_restarts,
              .hosted_store = spec.hosted_store,
              // With nobody to be cut off from, a job also survives Ctrl-Z.
              .heartbeat_timeout = alone ? Duration::zero() : spec.heartbeat_timeout,
              .join_timeout = spec.join_timeout,
              .addresses = survey.addresses,
              .addresses_fixed = !spec.local_address.empty() || !spec.network.empty(),
              .master_named = spec.master_named,
              .fault = survey.fault,
              .library_addresses = survey.library_addresses,
              .report = survey.report,
              .recovery = spec.recovery,
              .stall_warning = spec.stall_warning,
              .hang_timeout = spec.hang_timeout,
              .program = truncated(spec.program.name, 200),
              .launch = spec.launch,
              .job_has_begun = spec.job_has_begun,
              .store_key_id = survey.store_keys ? survey.store_keys->id() : ""};
    fail_if_too_large(join);
    return join;
}

}  // namespace dlaunch
