#include "launcher/roles/role_plan.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <numeric>
#include <utility>

#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "launcher/options/setting_reader.hpp"
#include "launcher/plan/store_secret.hpp"

namespace dlaunch {
namespace {

/// An option that does not work with roles.
struct Refusal {
    std::string_view option;
    /// The value with which it changes nothing, if it has one. "0" also stands for a switch that is off.
    std::string_view harmless;
    std::string_view reason;
};

constexpr std::string_view starts_all =
    "one dlaunch starts every role, so run it once, with --hosts or in an allocation";
constexpr std::string_view fixed_size = "each role keeps its nodes and its size";
constexpr auto refusals = std::to_array<Refusal>({
    {"node-rank", "", starts_all},
    {"master-addr", "", starts_all},
    {"rdzv-endpoint", "", starts_all},
    {"rdzv-backend", "static", starts_all},
    {"rdzv-conf", "", starts_all},
    {"local-addr", "", "each node has its own address, so use --network"},
    {"daemon", "", "each role has a daemon of its own"},
    {"spares", "0", fixed_size},
    {"node-multiple", "1", fixed_size},
    {"max-node-failures", "0", fixed_size},
    {"total-ranks", "", "give each role nnodes and nproc-per-node"},
    {"wait-for-gpus", "0", "two jobs could each hold the GPUs that one of the other's roles waits for"},
    {"stdin-rank", "none", "no rank gets dlaunch's input, so use --detach and `dlaunchctl attach`"},
    {"role", "", "a role's name is that of its table"},
    {"python-call", "0", "dlaunch.run calls one function"},
});

void refuse_unsupported(const CommandLine& line) {
    const SettingReader reader{line};
    for (const auto& [option, harmless, reason] : refusals) {
        const Setting* setting = reader.unless_empty(option);
        if (setting == nullptr || lower_case(trim(setting->value)) == harmless) continue;
        if (harmless == "0" && parse_switch(setting->value) == false) continue;
        reject_input("{} does not work with roles: {}", setting->origin, reason);
    }
}

/// Each role reads these files for itself, and all but the first would find a pipe empty.
void refuse_pipes(const CommandLine& line) {
    for (const char* option : {"env-file", "hostfile"}) {
        for (const Setting& file : SettingReader{line}.all(option)) {
            std::error_code absent;
            if (std::filesystem::is_fifo(file.value, absent))
                reject_input("{} is a pipe, which several roles cannot read; save it as a file", file.origin);
        }
    }
}

/// Whether the option comes from the role's own table.
bool sets_itself(const RoleLine& role, const CommandLine& job, std::string_view option) {
    const auto own = role.settings.find(option);
    const Setting* shared = SettingReader{job}.last(option);
    return own != role.settings.end() && (shared == nullptr || shared->origin != own->second.back().origin);
}

/// A service may well be idle, so it takes a limit on silence only from its own table.
CommandLine line_of_role(const RoleLine& role, const CommandLine& job) {
    CommandLine line{role.settings, role.program};
    for (const char* option : {"hang-timeout", "stall-warning"}) {
        if (role.service && !sets_itself(role, job, option)) line.settings[option] = {{"off", role.origin}};
    }
    return line;
}

Options interpret_with_roles(const CommandLine& line, const Environment& environment) {
    refuse_unsupported(line);
    refuse_pipes(line);
    Options options = interpret(line, environment, starter_names());
    if (options.spec.recovery.elastic())
        reject_input("{} takes one number in a job with roles: {}", line.settings.at("nnodes").back().origin,
                     fixed_size);
    if (const int signal = options.time_limit.signal; signal != SIGUSR1 && signal != SIGUSR2)
        reject_input("--warn-before sends only USR1 or USR2 to roles; choose one of those");
    return options;
}

PlannedRole plan_role(const RoleLine& line, const CommandLine& job, const std::string& job_id,
                      const LaunchContext& context) {
    PlannedRole role{line.name, line.service, interpret_with_roles(line_of_role(line, job), context.environment)};
    role.has_own_port = sets_itself(line, job, "master-port");
    AgentSpec& spec = role.options.spec;
    spec.is_service = line.service;
    spec.job_id = fmt::format("{}.{}", job_id, line.name);
    spec.role = line.name;
    spec.max_restarts = 0;  // Only the whole job starts again.
    spec.stdin_rank.reset();
    spec.needs.emplace_back("--job");
    if (spec.output.label && spec.output.prefix_template.empty())
        spec.output.prefix_template = "[${role_name} ${rank}@${hostname}] ";
    try {
        role.plan = make_plan(role.options, context, nullptr);
    } catch (const Failure& failure) {
        throw Failure{failure.code(), fmt::format("role {} ({}): {}", line.name, line.origin, failure.what())};
    }
    if (role.plan.mode == Plan::Mode::peer)
        reject_input("roles cannot run where each node has a dlaunch of its own ({}): {}", role.plan.why, starts_all);
    if (spec.store_tls) choose_store_secret(role.options, context.environment, role.plan);
    role.candidates = role.plan.candidates;
    if (role.candidates.empty()) role.candidates = {{.name = context.host, .gpus = role.plan.spec.gpu_share.positions}};
    return role;
}

bool stays_on_this_machine(const Plan& plan) { return plan.candidates.empty() || plan.starter == &local_starter; }

/// A site's hostfile may list far more hosts than the roles could take between them.
void drop_needless_candidates(std::vector<PlannedRole>& roles) {
    std::size_t most = 0;
    for (const PlannedRole& role : roles)
        most += role.options.nnodes ? static_cast<std::size_t>(*role.options.nnodes) : role.candidates.size();
    for (PlannedRole& role : roles) role.candidates.resize(std::min(role.candidates.size(), most));
}

void gather_hosts(const std::string& own_name, RolesPlan& plan) {
    std::map<std::pair<std::string, std::optional<int>>, std::size_t> places;
    for (std::size_t index = 0; index < plan.roles.size(); ++index) {
        PlannedRole& role = plan.roles[index];
        const bool stays = stays_on_this_machine(role.plan);
        for (Host host : role.candidates) {
            if (stays) host = {own_name};
            host.gpus.clear();
            host.slots.reset();
            const auto [place, is_new] = places.emplace(std::pair{lower_case(host.name), host.port}, plan.hosts.size());
            if (is_new) plan.hosts.push_back(std::move(host));
            role.places.push_back(place->second);
        }
        if (stays) continue;
        const PlannedRole& widest = plan.roles[plan.widest_role.value_or(index)];
        if (widest.plan.starter != role.plan.starter) {
            reject_input("role {} would start with {}, and role {} with {}; choose one for all with --launcher",
                         widest.name, widest.plan.starter->name, role.name, role.plan.starter->name);
        }
        if (role.plan.starter == &ssh_starter && widest.options.launcher_arguments != role.options.launcher_arguments) {
            reject_input(
                "roles {} and {} differ in launcher-arg, but ssh gets the same for all hosts; put it at the top, and "
                "what differs into ~/.ssh/config",
                widest.name, role.name);
        }
        if (!plan.widest_role) plan.widest_role = index;
    }
}

}  // namespace

int PlannedRole::world_size() const {
    return std::accumulate(nodes.begin(), nodes.end(), 0,
                           [](int sum, const RoleNode& node) { return sum + node.ranks; });
}

RolesPlan plan_roles(const CommandLine& line, const LaunchContext& context) {
    const std::vector<std::string> file{line.settings.at("job").back().value};
    RolesPlan plan{interpret_with_roles({line.settings, file}, context.environment)};
    plan.whole = {.warnings = line.warnings, .spec = plan.options.spec};
    AgentSpec& spec = plan.whole.spec;
    if (spec.job_id.empty()) spec.job_id = random_hex(8);
    spec.scheduler_job = scheduler_job(context.environment);
    for (const RoleLine& role : line.roles) {
        plan.roles.push_back(plan_role(role, line, spec.job_id, context));
        for (const std::string& warning : std::exchange(plan.roles.back().plan.warnings, {})) {
            if (std::ranges::count(plan.whole.warnings, warning) == 0) plan.whole.warnings.push_back(warning);
        }
    }
    drop_needless_candidates(plan.roles);
    gather_hosts(context.host, plan);
    return plan;
}

PlannedRole plan_node_survey(const RolesPlan& plan) {
    const PlannedRole& model = plan.roles[plan.widest_role.value_or(0)];
    PlannedRole survey{.options = placement_only(plan.options), .plan = model.plan};
    survey.options.launcher_arguments = model.options.launcher_arguments;
    AgentSpec& spec = survey.options.spec;
    // No role's name has a blank.
    spec.job_id = plan.whole.spec.job_id + ".node survey";
    // A rank is a fork of its node's dlaunch, wherever that is installed.
    spec.program = {Program::Kind::executable,
                    "/proc/self/exe",
                    {std::string{describe_node_flag}, std::to_string(plan.roles.size())}};
    spec.ranks = {RankCount::Rule::given, 1};
    spec.binding.gpus = BindingPolicy::Gpus::none;
    spec.master_port = plan.options.spec.master_port;
    spec.setup.clear();
    // With --sync, the code is then in place before several roles ask for it at once.
    spec.directory = plan.options.sync.empty() ? "/" : plan.options.sync.front();
    spec.verbosity = std::min(plan.options.spec.verbosity, 0);
    spec.errors_are_fatal = plan.options.spec.errors_are_fatal;
    spec.stop_signals = plan.options.spec.stop_signals;
    spec.stdin_rank.reset();
    spec.watch = false;
    spec.mpi = MpiChoice::none;
    spec.needs = {"--job"};
    spec.scheduler_job = plan.whole.spec.scheduler_job;
    spec.shares_output = plan.widest_role.has_value();
    survey.plan.spec = spec;
    survey.plan.mode = Plan::Mode::alone;
    if (plan.widest_role) move_to_hosts(survey.options, plan.hosts, survey.plan);
    return survey;
}

}  // namespace dlaunch
