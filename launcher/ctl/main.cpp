#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <span>

#include "common/arguments.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/signals.hpp"
#include "common/os/thread.hpp"
#include "common/version.hpp"
#include "launcher/ctl/attach_command.hpp"
#include "launcher/ctl/doctor.hpp"
#include "launcher/ctl/examination.hpp"
#include "launcher/ctl/job_commands.hpp"
#include "launcher/ctl/keygen.hpp"
#include "launcher/ctl/logs_command.hpp"
#include "launcher/ctl/store_commands.hpp"
#include "launcher/options/option_names.hpp"

namespace dlaunch {
namespace {

constexpr const char* about_doctor =
    "Examine the nodes that dlaunch would use: GPUs, limits, network and an NCCL all-reduce";
constexpr const char* closing = R"(Examples:
  dlaunchctl stacks
  dlaunchctl history report.json --html timeline.html
  dlaunchctl logs -f --rank 0
  dlaunchctl attach --rank 9
  dlaunchctl evict gpu03
  dlaunchctl doctor --hosts a,b
  dlaunchctl jobs --all --daemon head
  dlaunchctl barrier data-ready 4 --daemon head

Exits 1 if there is no such job or key, if a job refuses evict or restart, or if
doctor finds an error; 2 for bad options; 124 at a timeout; and 125 if the
daemon or the store cannot be used.)";

/// Declares an option that names a file.
void add_file_option(CLI::App* app, const char* name, std::filesystem::path& path, const char* help) {
    not_empty(app->add_option(name, path, help))->type_name("FILE");
}

void add_daemon_flags(CLI::App* app, DaemonFlags& flags) {
    not_empty(app->add_option("--daemon", flags.daemon, "A rendezvousd, or several (DLAUNCH_DAEMON)"))
        ->type_name("HOST[:PORT],...");
    add_file_option(app, "--secret-file", flags.secret_file, "The key for it (~/.config/dlaunch/key)");
}

void add_job_argument(CLI::App* app, std::string& job) {
    not_empty(app->add_option("JOB", job, "Its id, the start of that, or the second column of `jobs`"));
}

/// A rank's number, from the text that --rank was given.
int to_rank(const std::string& text) {
    const auto number = parse_integer(text);
    if (!number || *number < 0 || *number > INT_MAX)
        reject_input("--rank takes a rank's number, and not {}", quote(text));
    return static_cast<int>(*number);
}

void declare_logs(CLI::App& app, LogsCommand& command) {
    CLI::App* sub = app.add_subcommand("logs", "Print the output of a job that was started with --detach");
    add_job_argument(sub, command.job);
    sub->add_flag("-f,--follow", command.follow, "Go on until the job has ended");
    const auto add_ranks = [&command](const std::vector<std::string>& lists) {
        for (const std::string& word : split(join(lists, ","), ',')) command.ranks.push_back(to_rank(word));
    };
    sub->add_option_function<std::vector<std::string>>("--rank", add_ranks,
                                                       "Only these ranks, as in 0,3, and dlaunch's own lines")
        ->type_name("N")
        ->allow_extra_args(false);
}

void declare_attach(CLI::App& app, AttachCommand& command) {
    CLI::App* sub =
        app.add_subcommand("attach", "Take the terminal of a rank of such a job, as for pdb; Ctrl-] leaves");
    add_job_argument(sub, command.job);
    sub->add_option_function<std::string>(
           "--rank", [&command](const std::string& word) { command.rank = to_rank(word); },
           "Which (the first that waits for input, or 0)")
        ->type_name("N");
}

void declare_job_commands(CLI::App& app, JobCommand& command, DaemonFlags& flags) {
    for (const auto& [name, help] : {std::pair{"jobs", "List your jobs: on this machine, or at a daemon"},
                                     {"status", "Show each rank's host, GPU, state and time since output"},
                                     {"stacks", "Show where the ranks are, with equal stacks grouped"},
                                     {"history", "Show a job's attempts, stalls, slow ranks and goodput"},
                                     {"evict", "Go on without a node: a spare takes its place, or the job shrinks"},
                                     {"restart", "Stop the ranks and start them again, without spending a restart"},
                                     {"stop", "Stop a job on every node, and wait until it has ended"}}) {
        CLI::App* sub = app.add_subcommand(name, help)->callback([&command, chosen = name] { command.name = chosen; });
        if (sub->get_name() == "evict")
            not_empty(sub->add_option("HOST", command.host, "The node's host, or its node rank"))->required();
        if (sub->get_name() == "jobs") {
            sub->add_flag("--all", command.all, "Also those that have ended: detached ones, or at a daemon");
        } else {
            add_job_argument(sub, command.job);
        }
        if (sub->get_name() == "stop") {
            sub->add_flag("--kill", command.kill, "Skip the grace period");
        } else if (!command_acts(sub->get_name())) {
            sub->add_flag("--json", command.json, "For scripts");
        }
        if (sub->get_name() == "history") {
            sub->get_option("JOB")->description("Its id, the start of that, or a file that --report has written");
            add_file_option(sub, "--html", command.html, "Draw a timeline, in a page that needs no network");
            sub->get_option("--html")->excludes("--json");
        }
        add_daemon_flags(sub, flags);
        not_empty(sub->add_option("--user", command.user, "For an administrator: only this key's jobs"))
            ->type_name("NAME");
        sub->add_flag("--local", command.local, "This machine's, even if DLAUNCH_DAEMON is set")->excludes("--daemon");
    }
}

void declare_store_commands(CLI::App& app, StoreCommand& command, DaemonFlags& flags) {
    const auto add = [&](CLI::App* parent, const char* name, const char* help, const char* key, int most_keys = 1) {
        CLI::App* sub = parent->add_subcommand(name, help)->callback([&command, name] { command.name = name; });
        if (most_keys > 1) {
            sub->add_option(key, command.keys)->required();
        } else {
            sub->add_option_function<std::string>(key, [&command](const std::string& word) { command.keys = {word}; })
                ->required(most_keys == 1);
        }
        not_empty(
            sub->add_option("--timeout", command.timeout, "How long to wait (10m), or to try to reach the daemon (1m)"))
            ->type_name("TIME");
        add_daemon_flags(sub, flags);
        return sub;
    };
    CLI::App* kv =
        app.add_subcommand("kv", "Use a daemon's key-value store; inside a rank, the job's")->require_subcommand(1);
    add(kv, "set", "Store a value", "KEY")
        ->add_option_function<std::string>(
            "VALUE", [&command](const std::string& word) { command.value = word; }, "Without it, standard input");
    add(kv, "get", "Print a value", "KEY")->add_flag("--raw", command.raw, "Without a newline");
    not_empty(add(kv, "add", "Add to a counter, and print the sum", "KEY")
                  ->add_option("AMOUNT", command.number, "1 if left out"));
    add(kv, "wait", "Wait until the keys exist", "KEY", INT_MAX);
    add(kv, "delete", "Remove a key", "KEY");
    add(kv, "list", "Print the keys", "PREFIX", 0);
    CLI::App* barrier = add(&app, "barrier", "Wait until COUNT callers have come", "NAME");
    not_empty(barrier->add_option("COUNT", command.number, ""))->required();
    barrier->add_option_function<int>(
        "--member", [&command](int member) { command.member = member; },
        "From 0, so that a timeout can name the missing");
}

/// Refuses a word that stands where a command must, and is none. CLI11 would only call it unexpected.
void check_command_words(const CLI::App& app, std::span<const std::string> arguments) {
    const CLI::App* parent = &app;
    std::string path = app.get_name();
    for (const std::string& word : arguments) {
        const std::vector<const CLI::App*> commands = parent->get_subcommands({});
        if (commands.empty() || word.starts_with('-')) return;
        std::vector<std::string> names(commands.size());
        std::ranges::transform(commands, names.begin(), [](const CLI::App* command) { return command->get_name(); });
        if (std::ranges::count(names, word) == 0) {
            const auto similar = find_similar_name(word, names);
            reject_input("unknown command {}; {} {} --help", quote(word),
                         similar ? fmt::format("did you mean {}? See", *similar)
                                 : fmt::format("the commands are {}. See", join(names, ", ")),
                         path);
        }
        parent = parent->get_subcommand(word);
        path += ' ' + word;
    }
}

int run(int argc, char** argv) {
    ensure_standard_streams();
    const std::vector<std::string> arguments{argv + 1, argv + argc};
    const auto has = [&](std::string_view word) { return std::ranges::count(arguments, word) > 0; };
    // The doctor's options are dlaunch's, which have a grammar of their own.
    if (argc > 1 && arguments.front() == "doctor" && !has("--help") && !has("-h"))
        return run_doctor({arguments.begin() + 1, arguments.end()});
    if (argc > 1 && arguments.front() == examine_command) {
        examine_node(argc > 2);
        return 0;
    }

    CLI::App app{"Looks at and acts on dlaunch's jobs and daemons.", "dlaunchctl"};
    app.set_version_flag("--version", fmt::format("dlaunchctl {}", version));
    app.set_help_all_flag("--help-all", "Print the options of every command");
    app.footer(closing)->require_subcommand(0, 1);
    JobCommand job;
    LogsCommand logs;
    AttachCommand attach;
    StoreCommand store;
    DaemonFlags flags;
    std::string key_name;
    std::filesystem::path key_file;
    declare_job_commands(app, job, flags);
    declare_logs(app, logs);
    declare_attach(app, attach);
    app.add_subcommand("doctor", about_doctor)
        ->footer("It takes dlaunch's options, such as --hosts a,b.")
        ->allow_extras()
        ->add_flag("--json")
        ->description("For scripts");
    declare_store_commands(app, store, flags);
    CLI::App* keygen = app.add_subcommand("keygen", "Make a named key for a daemon");
    not_empty(keygen->add_option("NAME", key_name, "Whose it is"))->required();
    add_file_option(keygen, "-o,--output", key_file, "Where to write it (~/.config/dlaunch/key)");
    throw_on_bad_arguments(app);
    if (!has("--help") && !has("-h") && !has("--help-all") && !has("--version")) check_command_words(app, arguments);
    if (const auto code = parse_arguments(app, arguments)) return *code;

    ignore_signal(SIGPIPE);
    std::string output;
    if (!job.name.empty()) {
        output = run_job_command(job, flags);
    } else if (app.got_subcommand("logs")) {
        print_logs(logs);
    } else if (app.got_subcommand("attach")) {
        attach_to_rank(attach);
    } else if (!store.name.empty()) {
        output = run_store_command(store, flags);
    } else if (!key_name.empty()) {
        output = run_keygen(key_name, key_file);
    } else {
        reject_input("no command given; see dlaunchctl --help");
    }
    const int error = write_all(STDOUT_FILENO, output);
    if (error != 0 && error != EPIPE) throw_errno("write to standard output");
    return 0;
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    const int code = dlaunch::run_reporting_failure("dlaunchctl", [&] { return dlaunch::run(argc, argv); });
    if (dlaunch::has_detached_work()) ::_exit(code);
    return code;
}
