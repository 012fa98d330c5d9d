#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "common/arguments.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/net/name_lookup.hpp"
#include "common/os/blocking_call.hpp"
#include "common/os/signals.hpp"
#include "common/os/thread.hpp"
#include "common/version.hpp"
#include "rendezvousd/failover/failover.hpp"
#include "rendezvousd/failover/state_import.hpp"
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
    text("--etcd", flags.etcd, "URLS", "Keep them in etcd instead, where daemons elect a leader");
    text("--import-state", flags.import_state, "DIR", "Copy the state in this folder to etcd, and exit");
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

void log_warning(const std::string& line) { log(LogLevel::warning, line); }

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
        address_ = local_address(port.get()).text();
        apply(configuration.rules);
        if (configuration.etcd) {
            stand_for_election(std::move(port), *configuration.etcd);
        } else {
            serve_alone(std::move(port), configuration.state_dir);
        }
        warn_of_ignored_listen(configuration);

        // Scripts read the ports from these lines, and take them as the sign that the daemon is ready.
        std::string lines = fmt::format("listening on {}\n", address_);
        if (configuration.metrics_listen) {
            UniqueFd socket = open_port(*configuration.metrics_listen, "--metrics-listen");
            lines += fmt::format("metrics on {}\n", local_address(socket.get()).text());
            http_.emplace(loop_, std::move(socket), [this] {
                return HttpPages{describe_metrics(may_answer() ? service_.get() : nullptr, journal()), trouble()};
            });
        }
        write_all(STDOUT_FILENO, lines);
        Supervisor::ready(status());
    }

    void run() {
        queue_log_lines();  // Only now, so that the lines of the start come before the word that it is ready.
        if (failover_) log(LogLevel::info, failover_->status());
        loop_.run();
        if (failover_) failover_->resign();
    }

private:
    [[nodiscard]] Journal* journal() {
        if (failover_) return failover_->journal();
        return database_ ? &database_->journal() : nullptr;
    }

    [[nodiscard]] bool may_answer() const { return !failover_ || failover_->leads(); }

    [[nodiscard]] std::string status() const {
        return fmt::format("listening on {}{}", address_, failover_ ? "; " + failover_->status() : "");
    }

    [[nodiscard]] std::string trouble() {
        if (failover_) return failover_->trouble();
        return database_ ? database_->journal().trouble() : "";
    }

    void serve(UniqueFd port, std::vector<JournalEntry> saved) {
        service_ = std::make_unique<StandingService>(
            loop_, std::move(port), journal(), std::move(saved), log_warning,
            [this](const std::string& user, const std::string& job, const Verdict& verdict) {
                if (may_answer()) log_verdict(user, job, verdict);
            });
        if (failover_) service_->answer_only_if([this] { return may_answer(); });
    }

    void serve_alone(UniqueFd port, const std::filesystem::path& state_dir) {
        if (!state_dir.empty())
            database_.emplace(loop_, state_dir, [this](const std::string& why) { note_trouble(why); });
        std::vector<JournalEntry> saved = database_ ? database_->load() : std::vector<JournalEntry>{};
        try {
            serve(std::move(port), std::move(saved));
        } catch (const Failure& failure) {
            if (database_) database_->refuse(fmt::format("it is damaged ({})", failure.what()));
            throw;
        }
        service_->configure(rules_);
    }

    void stand_for_election(UniqueFd port, const EtcdSettings& etcd) {
        const auto lead = [this](UniqueFd own_port, std::vector<JournalEntry> saved) {
            serve(std::move(own_port), std::move(saved));
            service_->configure(rules_);
        };
        failover_ = std::make_unique<Failover>(
            loop_, std::move(port), etcd,
            Failover::Handlers{lead, [this] { service_.reset(); }, [this] { note_part(); }, log_warning});
    }

    void note_part() {
        const std::string why = trouble();
        const std::string part = failover_->status() + (why.empty() ? "" : ", but " + why);
        log(why.empty() ? LogLevel::info : LogLevel::error, part);
        Supervisor::status(fmt::format("listening on {}; {}", address_, part));
    }

    void apply(const ServiceRules& rules) {
        for (const std::string& why : rules.access.refused_keys) log(LogLevel::error, "a key is left out: " + why);
        if (service_) service_->configure(rules);
        rules_ = rules;
    }

    void warn_of_ignored_listen(const Configuration& configuration) const {
        if (!activated_ || !configuration.listen) return;
        const std::string wanted =
            host_and_port(configuration.listen->host, configuration.listen->port.value_or(default_daemon_port));
        if (wanted == address_) return;
        log(LogLevel::warning,
            fmt::format("listen is {}, but systemd's socket on {} takes its place; change ListenStream= with "
                        "`systemctl edit rendezvousd.socket`",
                        wanted, address_));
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
        if (fresh.etcd != started_with_.etcd)
            log(LogLevel::warning, "the settings of etcd stay as they were until a restart");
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
    std::string address_;
    ServiceRules rules_;
    SignalWatch signals_{loop_, {SIGHUP}, [this](ReceivedSignal) { reload(); }};
    Supervisor supervisor_{loop_};
    std::optional<Database> database_;
    std::unique_ptr<Failover> failover_;
    /// Null while the daemon stands by.
    std::unique_ptr<StandingService> service_;
    std::optional<HttpServer> http_;
    BlockingCall reloading_{loop_};
};

void import_state(const std::filesystem::path& folder, const EtcdSettings& etcd) {
    EventLoop unused;
    // It stays open, so that no daemon can add to the state meanwhile.
    Database database{unused, folder, {}, Database::Use::only_read};
    const std::vector<JournalEntry> entries = database.load();
    import_into_etcd(etcd, entries);
    write_all(STDOUT_FILENO, fmt::format("copied the state to {} in etcd; now take state_dir out of the settings\n",
                                         quote(etcd.prefix)));
}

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
    ignore_signal(SIGPIPE);
    if (!flags.import_state.empty()) {
        import_state(flags.import_state, load_configuration(flags).etcd.value_or(EtcdSettings{}));
        return 0;
    }
    raise_descriptor_limit();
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
    const int code = dlaunch::run_reporting_failure("rendezvousd", [&] {
        try {
            return dlaunch::run(argc, argv);
        } catch (const dlaunch::Failure& failure) {
            if (!dlaunch::tell_journal_of_failure(failure.what())) throw;
            return failure.code();
        }
    });
    // A call to etcd may still be using OpenSSL, which exit() would take apart.
    if (dlaunch::has_detached_work()) {
        dlaunch::finish_log();
        ::_exit(code);
    }
    return code;
}
