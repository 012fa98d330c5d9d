#include "launcher/options/options.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "agent/plan/store_keys.hpp"
#include "common/failure.hpp"
#include "common/net/daemon_list.hpp"
#include "common/os/secret_file.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/store_tls.hpp"
#include "launcher/options/extra_variables.hpp"
#include "launcher/options/mpirun_values.hpp"
#include "launcher/options/program_words.hpp"
#include "launcher/options/setting_reader.hpp"
#include "launcher/options/sync_option.hpp"
#include "launcher/options/torchrun_options.hpp"
#include "launcher/options/wrapper_options.hpp"

namespace dlaunch {
namespace {

void read_size(const SettingReader& reader, Options& options) {
    if (const Setting* nnodes = reader.last("nnodes")) {
        const std::vector<std::string> bounds = split(nnodes->value, ':');
        if (bounds.size() > 2) reject(*nnodes, "N or MIN:MAX");
        const int least = to_number({bounds.front(), nnodes->origin}, 1, most_members, ", or MIN:MAX");
        const int most = to_number({bounds.back(), nnodes->origin}, 1, most_members);
        if (least > most) reject(*nnodes, "MIN:MAX with the smaller first");
        options.nnodes = most;
        if (least < most) options.spec.recovery.least_members = least;
    }
    if (const Setting* nproc = reader.last("nproc-per-node")) {
        using enum RankCount::Rule;
        RankCount& ranks = options.spec.ranks;
        options.nproc_given = true;
        const std::string word = lower_case(trim(nproc->value));
        if (word == "xpu") reject_input("dlaunch cannot count XPUs; give {} a number", nproc->origin);
        if (word == "gpu" || word == "cpu") {
            ranks.rule = word == "gpu" ? gpus : cpus;
        } else if (word == "auto") {
            ranks.rule = gpus_else_cpus;
        } else {
            ranks = {given, to_number(*nproc, 1, most_ranks_per_member, ", gpu, cpu or auto")};
        }
    }
    options.per_node = reader.is_on("per-node");
    if (!options.per_node) return;
    if (options.spec.ranks.given > 1)
        reject_input("--per-node starts one process on each node; leave out --nproc-per-node");
    options.spec.ranks = {RankCount::Rule::given, 1};
    options.nproc_given = true;
}

/// Needs the other counts to have been read. Checks what holds wherever the job runs.
void read_total_ranks(const SettingReader& reader, Options& options) {
    options.total_ranks = reader.number("total-ranks", 1, most_total_ranks);
    if (!options.total_ranks) return;
    const int total = *options.total_ranks;
    const RankCount& ranks = options.spec.ranks;
    if (options.spec.recovery.elastic())
        reject_input("-n fixes the job's size, and --nnodes MIN:MAX lets it change; write --nproc-per-node for -n");
    if (options.nproc_given && ranks.rule != RankCount::Rule::given) {
        const Setting& nproc = *reader.last("nproc-per-node");
        reject_input("-n fixes the job's size, and {} {} leaves it to the nodes; give a number, or leave one out",
                     nproc.origin, printable(nproc.value));
    }
    if (options.nnodes > total)
        reject_input("-n {} is too few for --nnodes {}, since each node runs a rank", total,
                     options.nnodes.value_or(1));
    if (const auto needed = options.nodes_for_total(); needed && options.nnodes && needed != options.nnodes) {
        reject_input("-n {} with {} on each node needs {}, but --nnodes is {}; leave one of the three out", total,
                     count_of(ranks.given, "rank"), count_of(*needed, "node"), *options.nnodes);
    }
}

void read_binding(const SettingReader& reader, Options& options) {
    using Gpus = BindingPolicy::Gpus;
    BindingPolicy& policy = options.spec.binding;
    policy.gpus = static_cast<Gpus>(
        reader.choice("gpu-bind", {"all", "single", "none"}).value_or(reader.is_on("virtual-local-rank") ? 1 : 0));
    if (options.per_node && policy.gpus != Gpus::none) policy.gpus = Gpus::whole_node;
    policy.gpus_per_rank = reader.number("gpus-per-rank", 1, most_ranks_per_member).value_or(1);
    policy.oversubscribe = reader.is_on("oversubscribe");
    if (const auto mode = reader.choice("numa-binding", {"node", "socket", "exclusive", "core-complex"}))
        policy.cpus = static_cast<BindingPolicy::Cpus>(*mode);
    options.spec.waits_for_gpus = reader.is_on("wait-for-gpus");
    options.spec.errors_are_fatal = !reader.is_on("no-checks");
}

void read_program(const SettingReader& reader, const CommandLine& line, Program& program) {
    if (line.program.empty() || line.program.front().empty()) {
        for (const auto& [name, settings] : line.settings) {
            if (!settings.back().value.ends_with(".py")) continue;
            reject_input("no program to run, since {} took {} as its value; is a shell variable unset?",
                         settings.back().origin, quote(settings.back().value));
        }
        if (const Setting* job = reader.last("job"))
            reject_input("no program to run; name one, or give {} a command or [roles.NAME]", quote(job->value));
        reject_input("no program to run. Usage: dlaunch [options] PROGRAM [ARGS...]; see dlaunch --help");
    }
    program.name = line.program.front();
    program.arguments.assign(line.program.begin() + 1, line.program.end());
    program.pass_local_rank = reader.is_on("pass-local-rank");
    if (reader.is_on("module") && reader.is_on("no-python")) reject_input("-m and --no-python exclude each other");
    if (reader.is_on("module")) program.kind = Program::Kind::module;
    if (reader.is_on("no-python")) program.kind = Program::Kind::executable;
    if (reader.is_on("run-path")) program.kind = Program::Kind::python_file;
}

void read_python_call(const SettingReader& reader, AgentSpec& spec) {
    if (!reader.is_on("python-call")) return;
    if (spec.program.kind != Program::Kind::any)
        reject_input("dlaunch.run takes a function, so leave out --module, --no-python and --run-path");
    if (spec.program.arguments.size() != 1) reject_input("--python-call is for dlaunch.run, which adds one argument");
    spec.program.kind = Program::Kind::python_call;
}

void read_libraries(const SettingReader& reader, AgentSpec& spec) {
    spec.mpi = static_cast<MpiChoice>(reader.choice("mpi", {"auto", "pmix", "pmi1", "none"}).value_or(0));
    spec.framework = static_cast<Framework>(reader.choice("framework", {"none", "jax", "tensorflow"}).value_or(0));
    if (spec.mpi == MpiChoice::pmix || spec.mpi == MpiChoice::pmi1 || spec.framework != Framework::none)
        spec.needs.emplace_back(fence_feature);
    spec.in_mpiruns_place = reader.is_mpiruns();
    spec.per_node = reader.is_on("per-node");
    BindingPolicy& binding = spec.binding;
    binding.deals_all_gpus = spec.framework != Framework::none && reader.last("gpus-per-rank") == nullptr;
    // TensorFlow takes every GPU that it sees.
    if (spec.framework == Framework::tensorflow && binding.gpus == BindingPolicy::Gpus::all &&
        reader.last("gpu-bind") == nullptr)
        binding.gpus = BindingPolicy::Gpus::single;
}

void read_network(const SettingReader& reader, AgentSpec& spec) {
    if (const auto port = reader.number("master-port", 0, UINT16_MAX - 1); port.value_or(0) != 0) {
        spec.master_port = static_cast<std::uint16_t>(*port);
    }
    spec.local_address = reader.host("local-addr");
    spec.network = reader.text("network");
    if (spec.network.find('/') != std::string::npos && !Cidr::parse(spec.network)) {
        reject(*reader.last("network"), "an interface name, or a network such as 10.0.0.0/8");
    }
    for (const Setting& setting : reader.all("store-allow")) {
        for (const std::string& network : split(setting.value, ',')) {
            if (!Cidr::parse(network)) reject(setting, "a network such as 10.0.0.0/8");
            spec.store_allow.push_back(network);
        }
    }
}

void read_timeouts(const SettingReader& reader, const Environment& environment, AgentSpec& spec) {
    const std::string torchrun_variable = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
    if (const auto value = lookup(environment, torchrun_variable);
        value && reader.last("shutdown-timeout") == nullptr) {
        spec.shutdown_timeout = to_duration({*value, torchrun_variable}, 0ms);
    }
    reader.duration("shutdown-timeout", 0ms, spec.shutdown_timeout);
    reader.duration("join-timeout", 100ms, spec.join_timeout);
    reader.duration("heartbeat-timeout", 100ms, spec.heartbeat_timeout);
    for (auto [name, time] :
         {std::pair{"stall-warning", &spec.stall_warning}, std::pair{"hang-timeout", &spec.hang_timeout}}) {
        const std::string text = lower_case(trim(reader.text(name)));
        if (text == "off" || parse_duration(text) == 0ms) {
            *time = {};
        } else {
            reader.duration(name, 100ms, *time);
        }
    }
}

void read_recovery(const SettingReader& reader, AgentSpec& spec) {
    Recovery& recovery = spec.recovery;
    spec.max_restarts = reader.number("max-restarts", 0, INT_MAX - 1).value_or(0);
    recovery.spares = reader.number("spares", 0, most_members - 1).value_or(0);
    recovery.member_multiple = reader.number("node-multiple", 1, most_members).value_or(1);
    const std::optional<int> node_failures = reader.number("max-node-failures", 0, INT_MAX - 1);
    recovery.max_node_failures = node_failures.value_or(2);
    // An older release never evicts, which is no harm unless the user counts on it.
    if (node_failures > 0) spec.needs.emplace_back(eviction_feature);
    std::set<int> codes;
    for (const Setting& setting : reader.all("no-restart-on")) {
        for (const std::string& code : split(setting.value, ','))
            codes.insert(to_number({code, setting.origin}, 1, 255, ", or several with commas"));
    }
    recovery.no_restart_on.assign(codes.begin(), codes.end());

    for (const Setting& setting : reader.all("preload")) {
        for (const std::string& module : split(setting.value, ',')) {
            const std::string_view name = trim(module);
            if (name.empty() || name.find_first_of(" /") != std::string_view::npos)
                reject(setting, "Python modules, as in torch,transformers");
            spec.preload.emplace_back(name);
        }
    }
}

TimeLimitPolicy read_time_limit(const SettingReader& reader) {
    TimeLimitPolicy policy{.requeues = reader.number("requeue", 0, INT_MAX - 1)};
    const Setting* warning = reader.last("warn-before");
    if (warning == nullptr) return policy;
    const std::vector<std::string> parts = split(warning->value, ':');
    // No numbers, or Slurm's 10:00 would pass for ten seconds and some signal.
    if (parts.size() > 2 || (parts.size() == 2 && parse_integer(trim(parts.back()))) || contains(parts.front(), "@"))
        reject(*warning, "a time, and perhaps a signal's name, as in 5m or 90s:USR2");
    policy.warn_before = to_duration({parts.front(), warning->origin}, 1s);
    if (parts.size() == 1) return policy;
    policy.signal = signal_number(trim(parts.back())).value_or(0);
    // Not INT: a shell catches that while it waits, and its program would never hear of it.
    constexpr std::array usable{SIGUSR1, SIGUSR2, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGXCPU};
    if (std::ranges::count(usable, policy.signal) == 0)
        reject({parts.back(), warning->origin}, "the signal USR1, USR2, TERM, HUP, QUIT, ALRM or XCPU");
    return policy;
}

void read_streams(const SettingReader& reader, Options& options) {
    AgentSpec& spec = options.spec;
    spec.output.label = reader.is_on("label");
    if (const Setting* rank = reader.last("stdin-rank"))
        spec.stdin_rank = lower_case(trim(rank->value)) == "none"
                              ? std::nullopt
                              : std::optional{to_number(*rank, 0, INT_MAX, " or none")};
    spec.verbosity = (reader.is_on("verbose") ? 1 : 0) - (reader.is_on("quiet") ? 1 : 0);
    options.report = reader.text("report");
    options.detach = reader.is_on("detach");
    options.stdin_rank_given = reader.last("stdin-rank") != nullptr;
}

void read_way_to_start(const SettingReader& reader, const std::vector<std::string>& starters, Options& options) {
    options.hostfile = reader.text("hostfile");
    options.hosts = reader.text("hosts");
    options.include = reader.text("include");
    options.exclude = reader.text("exclude");
    std::vector<std::string> launchers{"auto"};
    extend(launchers, starters);
    if (const std::size_t index = reader.choice("launcher", launchers).value_or(0); index > 0)
        options.launcher = launchers[index];
    for (const Setting& setting : reader.all("launcher-arg")) options.launcher_arguments.push_back(setting.value);
    options.standalone = reader.is_on("standalone");

    options.node_rank = reader.number("node-rank", 0, most_members - 1);
    options.master_addr = reader.host("master-addr");
    static_cast<void>(reader.text("rdzv-backend"));  // It has the better message for an empty one.
    const std::size_t backend = reader.choice("rdzv-backend", {"static", "c10d", "etcd", "etcd-v2"}).value_or(0);
    options.c10d = backend > 0;
    if (backend > 1) {
        options.etcd.emplace();  // The rest depends on --rdzv-conf.
    } else if (reader.unless_empty("rdzv-endpoint") != nullptr) {
        options.rdzv_endpoint = reader.endpoint("rdzv-endpoint");
    }
    if (const std::string daemons = reader.text("daemon"); !daemons.empty())
        options.daemon = read_daemon_list(daemons, reader.last("daemon")->origin);
    options.secret_file = reader.text("secret-file");
    options.spec.job_id = reader.text("rdzv-id");
}

/// --dry-run is a switch like any other, which also takes the name of a format.
Options::DryRun read_dry_run(const SettingReader& reader) {
    using enum Options::DryRun;
    const Setting* setting = reader.last("dry-run");
    if (setting == nullptr) return no;
    const std::string format = lower_case(trim(setting->value));
    if (format == "text" || format == "json") return format == "json" ? json : text;
    const auto on = parse_switch(format);
    if (!on) reject(*setting, "one of 0, 1, text, json");
    return *on ? text : no;
}

/// Needs --per-node and the ranks' variables to have been read.
void read_store(const SettingReader& reader, const Environment& environment, Options& options) {
    AgentSpec& spec = options.spec;
    const OwnTls own = find_own_tls(spec.extra_environment, environment);
    spec.store_tls = reader.is_on("store-tls");
    // PyTorch's own server suits any such setting and any version. The hosted one takes only a key, and only from 2.16.
    const bool serves_own_store =
        options.per_node || own == OwnTls::certificates || (own != OwnTls::none && !spec.store_tls);
    spec.hosted_store = reader.choice("store", {"hosted", "rank0"}).value_or(serves_own_store ? 1 : 0) == 0;
    if (reader.last("store-tls") == nullptr) spec.store_tls = spec.hosted_store && own == OwnTls::key;
    if (spec.store_tls) spec.needs.emplace_back(store_tls::feature);
}

/// Kubeflow's training operator turns --standalone on by setting its variable empty. That must not split a larger job.
bool is_standalone_pod(const Options& options, const Environment& environment) {
    return environment.contains("PET_STANDALONE") && lookup(environment, "KUBERNETES_SERVICE_HOST") &&
           options.nnodes == 1 && options.spec.recovery.spares == 0;
}

/// Warns of what is valid, and has been since the first release, but is seldom meant.
void warn_of_likely_slips(const SettingReader& reader, const CommandLine& line, Options& options) {
    for (const char* name : {"hosts", "hostfile", "include", "exclude", "daemon", "rdzv-conf", "signals-to-handle",
                             "wrap", "wrap-ranks"}) {
        const std::vector<Setting> all = reader.all(name);
        if (std::ranges::any_of(all, [&](const Setting& setting) { return setting.value != all.back().value; }))
            options.warnings.push_back(fmt::format("only the last --{} counts; put everything into one", name));
    }
    for (const char* name : {"master-addr", "rdzv-endpoint", "local-addr"}) {
        const Setting* setting = reader.unless_empty(name);
        if (setting == nullptr || (options.etcd && name == std::string_view{"rdzv-endpoint"})) continue;
        const std::string host = reader.endpoint(name).value_or(Endpoint{}).host;
        if (host.find_first_of(",[$<{\"'") == std::string::npos) continue;
        options.warnings.push_back(fmt::format("{} needs the name of one host, and {} looks like {}", setting->origin,
                                               quote(host),
                                               host.find_first_of(",[") != std::string::npos
                                                   ? "a list; give the first of them"
                                                   : "text that was never replaced; check the quotes around it"));
    }
    for (const Endpoint& daemon : options.daemon.value_or(std::vector<Endpoint>{})) {
        if (daemon.host.find_first_of("[$<{\"'") == std::string::npos) continue;
        options.warnings.push_back(fmt::format(
            "{} needs the names of hosts, and {} looks like {}", reader.last("daemon")->origin, quote(daemon.host),
            contains(daemon.host, "[") ? "a range; list its hosts with commas"
                                       : "text that was never replaced; check the quotes around it"));
    }
    const RankCount& ranks = options.spec.ranks;
    const bool one_per_node = (ranks.rule == RankCount::Rule::given && ranks.given == 1) || options.total_ranks == 1;
    if (runs_launcher(line.program) && !one_per_node) {
        options.warnings.emplace_back(
            "the program is a launcher itself, so each rank will start workers of its own; name the training script "
            "in its place, or add --per-node");
    }
}

}  // namespace

Options interpret(const CommandLine& line, const Environment& environment, const std::vector<std::string>& starters) {
    const SettingReader reader{line};
    Options options{.warnings = line.warnings};
    AgentSpec& spec = options.spec;
    read_size(reader, options);
    read_total_ranks(reader, options);
    read_binding(reader, options);
    read_way_to_start(reader, starters, options);
    read_network(reader, spec);
    read_torchrun_options(reader, environment, options);
    read_timeouts(reader, environment, spec);
    spec.watch = reader.choice("watch", {"auto", "off"}) != 1;
    read_recovery(reader, spec);
    options.time_limit = read_time_limit(reader);
    if (reader.last("standalone") == nullptr) options.standalone = is_standalone_pod(options, environment);
    read_streams(reader, options);
    read_program(reader, line, spec.program);
    read_python_call(reader, spec);
    read_libraries(reader, spec);
    options.parent = reader.number("stop-with-parent", 1, INT_MAX);
    if (options.parent && reader.is_on("detach")) reject_input("--detach and --stop-with-parent exclude each other");
    spec.extra_environment = read_extra_variables(reader, environment, options.warnings);
    spec.directory = reader.text("chdir");
    apply_sync_option(reader.text("sync"), environment, options);
    for (const Setting& setting : reader.all("setup")) {
        if (!trim(setting.value).empty()) spec.setup.push_back(setting.value);
    }
    read_wrapper(reader, options);
    spec.role = reader.text("role", spec.role);
    read_store(reader, environment, options);
    warn_of_likely_slips(reader, line, options);
    options.dry_run = read_dry_run(reader);
    return options;
}

std::optional<int> Options::nodes_for_total() const {
    if (!total_ranks || !nproc_given) return std::nullopt;
    return (*total_ranks - 1) / spec.ranks.given + 1;
}

Options placement_only(const Options& options) {
    const AgentSpec& spec = options.spec;
    return {.spec = {.job_id = spec.job_id,
                     .extra_environment = spec.extra_environment,  // NCCL's variables choose its network.
                     .master_port = spec.master_port,
                     .local_address = spec.local_address,
                     .network = spec.network,
                     .store_allow = spec.store_allow,
                     .join_timeout = spec.join_timeout,
                     .heartbeat_timeout = spec.heartbeat_timeout,
                     .shutdown_timeout = spec.shutdown_timeout,
                     .recovery = spec.recovery,
                     .directory = spec.directory,
                     .setup = spec.setup,  // It may choose the network, the GPUs and the NCCL.
                     .in_mpiruns_place = spec.in_mpiruns_place},
            .nnodes = options.nnodes,
            .standalone = options.standalone,
            .hostfile = options.hostfile,
            .hosts = options.hosts,
            .include = options.include,
            .exclude = options.exclude,
            .launcher = options.launcher,
            .launcher_arguments = options.launcher_arguments,
            .sync = options.sync,
            .node_rank = options.node_rank,
            .master_addr = options.master_addr,
            .rdzv_endpoint = options.rdzv_endpoint,
            .etcd = options.etcd,
            .c10d = options.c10d,
            .is_host = options.is_host,
            .daemon = options.daemon,
            .secret_file = options.secret_file};
}

std::string find_job_secret(const Options& options, const Environment& environment) {
    const bool wants_key = (options.daemon && !options.standalone) || !options.secret_file.empty();
    return wants_key ? find_daemon_secret(options.secret_file, environment) : "";
}

}  // namespace dlaunch
