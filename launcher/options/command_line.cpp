#include "launcher/options/command_line.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "common/arguments.hpp"
#include "common/failure.hpp"
#include "launcher/hosts/text_file.hpp"
#include "launcher/options/job_file.hpp"
#include "launcher/options/program_words.hpp"
#include "launcher/options/setting_reader.hpp"
#include "launcher/options/torchrun_grammar.hpp"

namespace dlaunch {
namespace {

constexpr const char* introduction = R"(Usage: dlaunch [options] PROGRAM [ARGS...]

Starts the ranks of a distributed job, on this node or across an allocation.
PROGRAM is an executable, a Python file, or `train` for train.py.

  dlaunch train.py --lr 0.1           one rank per GPU, on each allocated node
  dlaunch --hosts a:8,b:8 train.py    over ssh
  dlaunch --nnodes 2 --launcher local train.py    two nodes on this machine
)";

constexpr const char* closing = R"(
Each option is also a variable: --join-timeout is DLAUNCH_JOIN_TIMEOUT.
TIME is seconds, or 500ms, 30s, 5m or 1h. `dlaunchctl status` looks at a running job.
`dlaunchctl logs` and `dlaunchctl attach` come back to a detached one.
)";

/// Declares an option with a value. Values stay text until `interpret`, whose errors can name a variable too.
CLI::Option* add_value(CLI::App& app, const char* names, const char* value_name, const char* help) {
    return app.add_option(names, CLI::callback_t{}, help)
        ->type_name(value_name)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

/// Declares a switch, which may have a value after an equals sign: --label=0, --dry-run=json.
/// It is not one of CLI11's flags, since those take `--label=$UNSET` for `--label`.
void add_switch(CLI::App& app, const char* names, const char* help) {
    add_value(app, names, "", help)->expected(0, 1)->default_str("1");
}

// clang-format off
void declare_options(CLI::App& app) {
    app.option_defaults()->group("Everyday options");
    add_value(app, "--nnodes", "N|MIN:MAX", "nodes (all that are allocated or listed)");
    add_value(app, "--nproc-per-node", "N", "ranks per node, gpu, cpu or auto (one per GPU)");
    add_value(app, "--hosts", "LIST", "start over ssh on a:8,b:8 or gpu[01-16]");
    add_value(app, "-x,--env", "NAME[=VALUE]", "set a variable for the ranks; repeatable");
    add_switch(app, "-l,--label", "tag each line with its rank and host");
    add_value(app, "--max-restarts", "N", "start all ranks again after a failure (0)");
    add_value(app, "--hang-timeout", "TIME", "show the stacks of a silent job, and end it");
    add_value(app, "--preload", "MODULES", "import these once per node, or auto; then fork");
    add_switch(app, "--detach", "leave the job running, and print its id");
    add_switch(app, "--dry-run", "print the plan and why; =json for scripts");

    app.option_defaults()->group("Hosts");
    add_value(app, "--hostfile", "FILE", "as --hosts, with one host per line");
    add_value(app, "-n,--total-ranks", "N", "ranks in the whole job, as for mpirun");
    add_value(app, "--include", "LIST", "use only these hosts and GPUs: a@b:0,2");
    add_value(app, "--exclude", "LIST", "leave these hosts and GPUs out");
    add_value(app, "--launcher", "HOW", "auto, local, ssh, srun, flux, pbsdsh, blaunch or qrsh");
    add_value(app, "--launcher-arg", "ARG", "pass ARG to that starter; repeatable");
    add_value(app, "--sync", "DIR", "run in DIR; over ssh, copy it to hosts that do not share it");
    add_switch(app, "--standalone", "this node only, whatever the scheduler says");

    app.option_defaults()->group("The program");
    add_switch(app, "-m,--module", "PROGRAM is a Python module");
    add_switch(app, "--no-python", "PROGRAM is an executable, whatever its name");
    add_switch(app, "--run-path", "PROGRAM is a Python file, whatever its name");
    add_value(app, "--chdir", "DIR", "where the ranks run; only the nodes need have it");
    add_value(app, "--setup", "COMMAND", "shell text to run first on each node, as in 'module load cuda'; repeatable");
    add_value(app, "--wrap", "COMMAND", "words to put before each rank's command: a container, a profiler");
    add_value(app, "--wrap-ranks", "LIST", "wrap only these ranks, as in 0,8-11");
    add_value(app, "--env-file", "FILE", "variables for the ranks, one per line");
    add_value(app, "--store", "hosted|rank0", "rank0 leaves MASTER_PORT free for the program's own rendezvous");
    add_switch(app, "--per-node", "one process per node, which starts its own workers");
    add_switch(app, "--pass-local-rank", "add --local_rank=N to the arguments");
    add_value(app, "--role", "NAME", "the ranks' ROLE_NAME (default)");
    add_value(app, "--mpi", "HOW", "serve MPI_Init: auto, pmix, pmi1 or none");
    add_value(app, "--framework", "NAME", "also set the variables of jax or tensorflow");
    add_value(app, "--job", "FILE", "options, and roles with commands, in TOML");

    app.option_defaults()->group("GPUs and checks");
    add_value(app, "--gpu-bind", "all|single|none", "the GPUs that a rank sees: the node's (all), or its own; none for CPU jobs");
    add_switch(app, "--virtual-local-rank", "the same as --gpu-bind single");
    add_value(app, "--gpus-per-rank", "N", "GPUs for each rank (1)");
    add_switch(app, "--oversubscribe", "let ranks share a GPU");
    add_switch(app, "--wait-for-gpus", "start when other dlaunch jobs leave enough free");
    add_value(app, "--numa-binding", "MODE", "bind ranks near their GPUs: node, socket, exclusive or core-complex");
    add_switch(app, "--no-checks", "turn the errors of the checks before launch into warnings");

    app.option_defaults()->group("One dlaunch per node, started by you");
    add_value(app, "--node-rank", "N", "this node's place, from 0");
    add_value(app, "--master-addr", "HOST", "the host of node rank 0 (127.0.0.1)");
    add_value(app, "--master-port", "PORT", "where to meet there (29500); also pins MASTER_PORT");
    add_value(app, "--rdzv-endpoint", "HOST[:PORT]", "where to meet (port 29400); a peer on that host listens");
    add_value(app, "--rdzv-id", "ID", "the job's id, the same on every node");
    add_value(app, "--rdzv-backend", "NAME", "static; or c10d, etcd, etcd-v2: nodes go by name");
    add_value(app, "--rdzv-conf", "KEY=VALUE,...", "join_timeout, last_call_timeout, is_host and others of torchrun's");
    add_value(app, "--daemon", "HOST[:PORT],...", "meet at a rendezvousd (29400), or their leader");
    add_value(app, "--secret-file", "FILE", "the key that the peers, or the daemon, require");

    app.option_defaults()->group("Network");
    add_value(app, "--network", "IFACE|CIDR", "the network for MASTER_ADDR, NCCL and Gloo");
    add_value(app, "--local-addr", "HOST", "the address at which other nodes reach this one");
    add_value(app, "--store-allow", "CIDR", "also admit these clients to the ranks' store; repeatable");
    add_switch(app, "--store-tls", "admit only clients with the job's key (PyTorch 2.16)");

    app.option_defaults()->group("Failure and recovery");
    add_value(app, "--spares", "N", "nodes that wait to take a lost one's place (0)");
    add_value(app, "--max-node-failures", "N", "failures after which a node is evicted (2); 0 for never");
    add_value(app, "--node-multiple", "K", "run an elastic job only on multiples of K nodes");
    add_value(app, "--no-restart-on", "CODES", "exit codes that end the job at once, as in 2,42");
    add_value(app, "--stall-warning", "TIME", "explain a job that has been stuck this long (60s), or off");
    add_value(app, "--watch", "auto|off", "follow the ranks' collectives, to name a stuck or slow one");
    add_value(app, "--join-timeout", "TIME", "how long to wait for nodes (10m)");
    add_value(app, "--heartbeat-timeout", "TIME", "how long a node may be silent before it is lost (30s)");
    add_value(app, "--shutdown-timeout", "TIME", "from the stop signal until SIGKILL (30s)");
    add_value(app, "--signals-to-handle", "LIST", "more signals that stop the job, as in SIGUSR1");
    add_value(app, "--warn-before", "TIME[:SIGNAL]", "signal the ranks (USR1) this long before Slurm's or PBS's time limit");
    add_value(app, "--requeue", "N", "then, and on preemption, go back into Slurm's queue, at most N times");

    app.option_defaults()->group("Output and input");
    add_value(app, "--log-dir", "DIR", "where --tee 3 keeps a log for each rank");
    add_value(app, "-r,--redirects", "STREAMS", "to log files: 1 stdout, 2 stderr, 3 both; by local rank, 0:1,1:3");
    add_value(app, "-t,--tee", "STREAMS", "the same, and to the console too");
    add_value(app, "--local-ranks-filter", "LIST", "show only these local ranks");
    add_value(app, "--log-line-prefix-template", "TEXT", "with ${rank}, ${local_rank}, ${role_name} and ${hostname}");
    add_value(app, "--duplicate-stdout-filters", "LIST", "copy teed lines that hold any of these to filtered_stdout.log");
    add_value(app, "--duplicate-stderr-filters", "LIST", "the same for filtered_stderr.log");
    add_value(app, "--stdin-rank", "N|none", "the rank that gets the input or the terminal (0)");
    add_value(app, "--report", "FILE", "write the outcome as JSON");
    add_switch(app, "-v,--verbose", "say more, and time the launch");
    add_switch(app, "-q,--quiet", "say nothing but errors");

    app.option_defaults()->group("For programs that start dlaunch");
    add_value(app, "--stop-with-parent", "PID", "stop the job when this process, dlaunch's parent, ends");
    add_switch(app, "--python-call", "for dlaunch.run: PROGRAM names a function, and ARGS its caller's socket");

    app.option_defaults()->group("Accepted for torchrun's sake, and without effect");
    add_value(app, "--monitor-interval", "TIME", "dlaunch does not poll");
    add_value(app, "--start-method", "HOW", "see --preload");
    add_value(app, "--event-log-handler", "NAME", "see --report");
    add_value(app, "--exit-barrier-timeout", "TIME", "a node waits for the others as long as they live");
    add_value(app, "--logs-specs", "default", "no other plug-in can be loaded");

    app.option_defaults()->group("About dlaunch");
    add_value(app, "--print-completion", "SHELL", "print a completion script for bash, zsh or tcsh");
    add_switch(app, "--version", "print the version");
    add_switch(app, "-h,--help", "print this text");
}
// clang-format on

DeclaredOption describe_option(const CLI::Option& option) {
    const std::vector<std::string>& letters = option.get_snames();
    return {option.get_lnames().front(), option.get_type_name(), letters.empty() ? '\0' : letters.front().front()};
}

std::vector<DeclaredOption> describe_options(const CLI::App& app) {
    std::vector<DeclaredOption> options;
    for (const CLI::Option* option : app.get_options()) options.push_back(describe_option(*option));
    return options;
}

/// Lays the help out with one line for each option. CLI11's own layout differs between its versions.
std::string format_help(const CLI::App* app, const std::string& /*name*/, CLI::AppFormatMode /*mode*/) {
    std::string text = app->get_description();
    for (const std::string& group : app->get_groups()) {
        text += fmt::format("\n{}:\n", group);
        for (const CLI::Option* option : app->get_options()) {
            if (option->get_group() != group) continue;
            const auto [name, value_name, letter] = describe_option(*option);
            const std::string usage =
                fmt::format("{}--{} {}", letter != 0 ? fmt::format("-{}, ", letter) : "", name, value_name);
            text += fmt::format("  {:<29} {}\n", usage, option->get_description());
        }
    }
    return text + app->get_footer();
}

std::unique_ptr<CLI::App> make_app() {
    auto app = std::make_unique<CLI::App>(introduction, "dlaunch");
    app->footer(closing)->formatter_fn(format_help);
    app->set_help_flag();  // --help is declared with the others, to have its place among them.
    throw_on_bad_arguments(*app);
    declare_options(*app);
    return app;
}

/// Gives a path that begins with ~/ the home folder, which a shell does not do in `--log-dir=~/logs`.
void expand_home(const std::vector<DeclaredOption>& options, const Environment& environment, Settings& settings) {
    const auto home = lookup(environment, "HOME");
    for (const DeclaredOption& option : options) {
        const auto given = settings.find(option.name);
        if (!home || given == settings.end() || (option.value_name != "FILE" && option.value_name != "DIR")) continue;
        if (option.name == "chdir") continue;  // Each node puts in its own.
        for (Setting& setting : given->second) {
            if (setting.value == "~" || setting.value.starts_with("~/")) setting.value.replace(0, 1, *home);
        }
    }
}

/// Lays the line's settings, which are those that were typed, over the file's.
void add_job_file(const std::string& path, const std::vector<DeclaredOption>& options, const Environment& environment,
                  CommandLine& line) {
    const char* advice = line.settings.contains("job") ? "check the path" : "check DLAUNCH_JOB, which stands for --job";
    JobFile file =
        parse_job_file(read_text(path, "job file", advice), path, options, lookup(environment, "HOME").value_or("~"));
    if (!file.roles.empty() && !line.program.empty()) {
        reject_input("the roles in {} have their commands, so leave out {}", quote(path), quote(line.program.front()));
    }
    if (line.program.empty() && file.roles.empty()) {
        line.program = std::move(file.command);
        line.program_is_saved = true;
    }
    const Settings typed = line.settings;
    line.settings = overlay(std::move(file.settings), typed);
    add_settings_from_variables(options, environment, line.settings);
    for (RoleLine& role : file.roles) {
        for (const auto& [name, own] : role.settings) {
            if (!typed.contains(name) || adds_up(name)) continue;
            line.warnings.push_back(fmt::format("--{} does not hold for role {}, which has its own ({})", name,
                                                role.name, own.back().origin));
        }
        role.settings = overlay(line.settings, role.settings);
        expand_home(options, environment, role.settings);
    }
    line.roles = std::move(file.roles);
}

}  // namespace

CommandLine read_command_line(const std::vector<std::string>& arguments, const Environment& environment) {
    const auto app = make_app();
    const std::vector<DeclaredOption> options = describe_options(*app);
    auto [option_words, program, program_set_apart, warnings, has_mpirun_flag] = spell_out(arguments, options);
    // There is no exit code to heed: errors are thrown, and the caller acts on --help and --version.
    static_cast<void>(parse_arguments(*app, std::move(option_words)));

    CommandLine line{.program = std::move(program), .warnings = std::move(warnings)};
    for (const CLI::Option* option : app->get_options()) {
        const std::string& name = option->get_lnames().front();
        for (const std::string& value : option->results()) line.settings[name].push_back({value, "--" + name});
    }
    Settings typed = line.settings;
    add_settings_from_variables(options, environment, line.settings);
    expand_home(options, environment, line.settings);
    const bool runs_nothing = typed.contains("help") || typed.contains("version") || typed.contains("print-completion");
    if (const std::string path = runs_nothing ? "" : SettingReader{line}.text("job"); !path.empty()) {
        line.settings = std::move(typed);  // The file comes before the variables.
        add_job_file(path, options, environment, line);
        expand_home(options, environment, line.settings);
    }
    line.is_mpiruns = has_mpirun_flag || line.settings.contains("total-ranks");
    if (auto note = note_late_options(line, options); note && !program_set_apart && !line.program_is_saved)
        line.warnings.push_back(std::move(*note));
    return line;
}

std::vector<DeclaredOption> declared_options() { return describe_options(*make_app()); }

std::string help_text() { return make_app()->help(); }

}  // namespace dlaunch
