#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "common/arguments.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/net/name_lookup.hpp"
#include "common/os/blocking_call.hpp"
#include "common/os/signals.hpp"
#include "common/version.hpp"
#include "rendezvousd/service/configuration.hpp"
#include "rendezvousd/service/database.hpp"
#include "rendezvousd/service/http_server.hpp"
#include "rendezvousd/service/metrics.hpp"
#include "rendezvousd/service/stop_signal.hpp"
#include "rendezvousd/service/systemd.hpp"

namespace dlaunch {
namespace {

void declare(CLI::App& app, Flags& flags) {
    const auto text = [&](const char* name, std::string& value, const char* type, const char* help) {
        not_empty(app.add_option(name, value, help))->type_name(type);
    };
    app.set_version_flag("--version", fmt::format("rendezvousd {}", version));
    text("--config", flags.config, "FILE", "Settings in JSON, read again on HUP. Flags beat them");
    text("--listen", flags.listen, "HOST:PORT", "Where to listen (127.0.0.1:29400); [::] is every address");
    text("--state-dir", flags.state_dir, "DIR", "Keep jobs and stored keys here, through restarts");
    text("--key-dir", flags.key_dir, "DIR", "Require one of the named keys in this folder");
    text("--secret-file", flags.secret_file, "FILE", "Require this key, which its holders share");
    app.add_flag("--insecure", flags.insecure, "Serve other hosts although there is no key");
    text("--metrics-listen", flags.metrics_listen, "HOST:PORT", "Serve /metrics and /healthz there");
    text("--log-format", flags.log_format, "FORMAT", "auto, text, journal or json");
    app.add_option("--torch-clients", flags.torch_clients, "Serve PyTorch's TCPStore protocol to this network")
        ->type_name("CIDR")
        ->delimiter(',');
    with_size_unit(
        app.add_option("--store-size", flags.store_size, "The most that each store holds, as in 64MiB (1GiB)"))
        ->type_name("SIZE");
}

UniqueFd open_port(const Endpoint& endpoint, std::string_view flag) {
    const Resolution found = resolve(endpoint.host);
    if (found.addresses.empty()) reject_input("{}: cannot resolve {}: {}", flag, quote(endpoint.host), found.error);
    const SocketAddress address{found.addresses.front(), endpoint.port.value_or(default_daemon_port)};
    UniqueFd socket = listen_on(address);
    if (!socket) throw_errno("listen on {} on {} (choose another with {})", address.text(), this_host(), flag);
    return socket;
}

void log_verdict(const std::string& user, const std::string& job, const Verdict& verdict) {
    log(LogLevel::info,
        fmt::format("job {}{}{} ended with code {}{}", quote(job), user.empty() ? "" : " of ", user, verdict.exit_code,
                    verdict.reason.empty() ? "" : ": " + printable(verdict.reason, 1000)));
}

/// The process around a StandingService.
class Process {
public:
    Process(EventLoop& loop, const Flags& flags, const Configuration& configuration)
        : loop_{loop}, flags_{flags}, started_with_{configuration} {
        UniqueFd port = activated_socket();
        activated_ = static_cast<bool>(port);
        if (!port) port = open_port(configuration.listen.value_or(Endpoint{"127.0.0.1"}), "--listen");
        if (!configuration.state_dir.empty())
            database_.emplace(loop_, configuration.state_dir, [this](const std::string& why) { note_trouble(why); });
        std::vector<JournalEntry> saved = database_ ? database_->load() : std::vector<JournalEntry>{};
        try {
            service_ = std::make_unique<StandingService>(
                loop_, std::move(port), journal(), std::move(saved),
                [](const std::string& line) { log(LogLevel::warning, line); }, log_verdict);
        } catch (const Failure& failure) {
            if (database_) database_->refuse(fmt::format("it is damaged ({})", failure.what()));
            throw;
        }
        apply(configuration.rules);
        warn_of_ignored_listen(configuration);

        // Scripts read the ports from these lines, and take them as the sign that the daemon is ready.
        std::string lines = status() + '\n';
        if (configuration.metrics_listen) {
            UniqueFd socket = open_port(*configuration.metrics_listen, "--metrics-listen");
            lines += fmt::format("metrics on {}\n", local_address(socket.get()).text());
            http_.emplace(loop_, std::move(socket), [this] {
                return HttpPages{describe_metrics(*service_, journal()),
                                 database_ ? database_->journal().trouble() : ""};
            });
        }
        write_all(STDOUT_FILENO, lines);
        Supervisor::ready(status());
    }

    void run() {
        queue_log_lines();  // Only now, so that the lines of the start come before the word that it is ready.
        loop_.run();
    }

private:
    [[nodiscard]] Journal* journal() { return database_ ? &database_->journal() : nullptr; }
    [[nodiscard]] std::string status() const { return "listening on " + service_->address().text(); }

    void apply(const ServiceRules& rules) {
        for (const std::string& why : rules.access.refused_keys) log(LogLevel::error, "a key is left out: " + why);
        service_->configure(rules);
    }

    void warn_of_ignored_listen(const Configuration& configuration) const {
        if (!activated_ || !configuration.listen) return;
        const std::string wanted =
            host_and_port(configuration.listen->host, configuration.listen->port.value_or(default_daemon_port));
        if (wanted == service_->address().text()) return;
        log(LogLevel::warning,
            fmt::format("listen is {}, but systemd's socket on {} takes its place; change ListenStream= with "
                        "`systemctl edit rendezvousd.socket`",
                        wanted, service_->address().text()));
    }

    void note_trouble(const std::string& why) const {
        log(why.empty() ? LogLevel::info : LogLevel::error, why.empty() ? "the state is being saved again" : why);
        Supervisor::status(why.empty() ? status() : why);
    }

    /// The files may be on a network disk, so they are read off the loop.
    void reload() {
        Supervisor::reloading();
        reloading_.start(
            [flags = flags_]() -> std::variant<Configuration, std::string> {
                try {
                    return load_configuration(flags);
                } catch (const Failure& failure) {
                    return failure.what();
                }
            },
            [this](const auto& outcome) {
                std::visit([this](const auto& result) { this->finish_reload(result); }, outcome);
            });
    }

    void finish_reload(const Configuration& fresh) {
        set_log_format(fresh.log_format);
        try {
            apply(fresh.rules);
        } catch (const Failure& failure) {
            finish_reload(failure.what());
            return;
        }
        warn_of_ignored_listen(fresh);
        if ((!activated_ && fresh.listen != started_with_.listen) ||
            fresh.metrics_listen != started_with_.metrics_listen || fresh.state_dir != started_with_.state_dir)
            log(LogLevel::warning, "listen, metrics_listen and state_dir stay as they were until a restart");
        log(LogLevel::info, fmt::format("reloaded, with {}", count_of(std::ssize(fresh.rules.access.secrets), "key")));
        Supervisor::ready(status());
    }

    static void finish_reload(const std::string& error) {
        const std::string text = fmt::format("the reload failed, and the old settings and keys stay: {}", error);
        log(LogLevel::error, text);
        Supervisor::ready(text);
    }

    EventLoop& loop_;
    const Flags& flags_;
    Configuration started_with_;
    /// The port is systemd's.
    bool activated_ = false;
    SignalWatch signals_{loop_, {SIGHUP}, [this](ReceivedSignal) { reload(); }};
    Supervisor supervisor_{loop_};
    std::optional<Database> database_;
    std::unique_ptr<StandingService> service_;
    std::optional<HttpServer> http_;
    BlockingCall reloading_{loop_};
};

int run(int argc, char** argv) {
    CLI::App app{"The standing rendezvous daemon of dlaunch: job membership, a key-value store and barriers.", argv[0]};
    Flags flags;
    declare(app, flags);
    bool check_only = false;
    app.add_flag("--check-config", check_only, "Check the settings and the keys, and exit");
    throw_on_bad_arguments(app);
    if (const auto code = parse_arguments(app, {argv + 1, argv + argc})) return *code;

    ensure_standard_streams();
    if (check_only) {
        const Configuration configuration = load_configuration(flags);
        const std::vector<std::string>& refused = configuration.rules.access.refused_keys;
        if (!refused.empty()) reject_input("{}", join(refused, "\n"));
        write_all(STDOUT_FILENO, fmt::format("the configuration is valid, with {}\n",
                                             count_of(std::ssize(configuration.rules.access.secrets), "key")));
        return 0;
    }
    raise_descriptor_limit();
    ignore_signal(SIGPIPE);
    ignore_signal(SIGXFSZ);
    EventLoop loop;
    const StopSignal stop{loop, [&] {
                              Supervisor::stopping();
                              loop.stop();
                          }};
    const Configuration configuration = load_configuration(flags);
    set_log_format(configuration.log_format);
    Process{loop, flags, configuration}.run();
    return 0;
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("rendezvousd", [&] {
        try {
            return dlaunch::run(argc, argv);
        } catch (const dlaunch::Failure& failure) {
            if (!dlaunch::tell_journal_of_failure(failure.what())) throw;
            return failure.code();
        }
    });
}
