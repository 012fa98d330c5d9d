#include "launcher/options/torchrun_options.hpp"

#include <array>
#include <csignal>

#include "common/os/exec.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {
namespace {

StreamChoice read_stream_choice(const Setting* setting) {
    StreamChoice choice;
    if (setting == nullptr) return choice;
    for (const std::string& entry : split(setting->value, ',')) {
        const std::vector<std::string> parts = split(entry, ':');
        const auto streams = parse_integer(trim(parts.back())).value_or(-1);
        const auto rank = parse_integer(trim(parts.front())).value_or(-1);
        const bool for_all = parts.size() == 1 && entry == setting->value;
        if (streams < 0 || streams > 3 ||
            (!for_all && (parts.size() != 2 || rank < 0 || rank >= most_ranks_per_member)))
            reject(*setting, "0, 1 (stdout), 2 (stderr) or 3 (both), or one for each local rank as in 0:1,1:3");
        if (for_all) return {static_cast<int>(streams)};
        choice.by_local_rank.resize(std::max(choice.by_local_rank.size(), static_cast<std::size_t>(rank) + 1));
        choice.by_local_rank[static_cast<std::size_t>(rank)] = static_cast<int>(streams);
    }
    return choice;
}

/// Splits a list of filters. Commas separate, and two of them are a comma.
std::vector<std::string> read_filters(const Setting* setting) {
    std::vector<std::string> filters{""};
    for (std::string_view rest = setting != nullptr ? setting->value : std::string_view{}; !rest.empty();) {
        const bool doubled = rest.starts_with(",,");
        if (rest.front() == ',' && !doubled) {
            filters.emplace_back();
        } else {
            filters.back() += rest.front();
        }
        rest.remove_prefix(doubled ? 2 : 1);
    }
    std::erase(filters, "");
    return filters;
}

void read_logs(const SettingReader& reader, const Environment& environment, OutputPolicy& policy) {
    if (const Setting* folder = reader.unless_empty("log-dir")) {
        if (is_file(folder->value)) reject(*folder, "a folder");
        policy.log_dir = folder->value;
    }
    policy.redirects = read_stream_choice(reader.unless_empty("redirects"));
    policy.tee = read_stream_choice(reader.unless_empty("tee"));
    const Setting* prefix = reader.unless_empty("log-line-prefix-template");
    policy.prefix_template =
        prefix != nullptr ? prefix->value : lookup(environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").value_or("");
    if (const Setting* ranks = reader.unless_empty("local-ranks-filter")) {
        for (const std::string& rank : split(ranks->value, ','))
            policy.shown_local_ranks.push_back(
                to_number({rank, ranks->origin}, 0, most_ranks_per_member - 1, ", or several with commas"));
    }
    policy.stdout_filters = read_filters(reader.last("duplicate-stdout-filters"));
    policy.stderr_filters = read_filters(reader.last("duplicate-stderr-filters"));
}

/// What --rdzv-conf says of etcd. torchrun's two back ends have different names for the files, and both are taken.
struct EtcdSettings {
    EtcdPlace place;
    bool https = false;

    /// Returns false for a key that is not about etcd.
    bool take(const std::string& key, const Setting& value) {
        // With --chdir, the files are read in another folder.
        const auto file = [&] { return value.value.empty() ? "" : std::filesystem::absolute(value.value).string(); };
        if (key == "protocol") {
            https = lower_case(value.value) == "https";
            if (!https && lower_case(value.value) != "http") reject(value, "http or https");
        } else if (key == "etcd_prefix") {
            place.prefix = value.value;
        } else if (key == "cacert" || key == "ca_cert") {
            place.authority_file = file();
        } else if (key == "cert" || key == "ssl_cert") {
            place.certificate_file = file();
        } else if (key == "key" || key == "ssl_cert_key") {
            place.key_file = file();
        } else {
            return false;
        }
        return true;
    }
};

void read_etcd(const SettingReader& reader, EtcdSettings settings, Options& options) {
    EtcdPlace& place = options.etcd.emplace(std::move(settings.place));
    const Setting* given = reader.unless_empty("rdzv-endpoint");
    const Setting endpoint = given != nullptr ? *given : Setting{"localhost", "--rdzv-endpoint"};
    place.members = parse_etcd_urls(endpoint.value, endpoint.origin, settings.https);
    const EtcdUrl& first = place.members.front();
    // torchrun's default, for a job that has no other way to its nodes.
    const bool lists_nodes = !options.hosts.empty() || !options.hostfile.empty() || options.launcher;
    if (given != nullptr || (options.nnodes > 1 && !lists_nodes))
        options.rdzv_endpoint = Endpoint{first.host, first.port};
    if (!first.tls && !(place.authority_file + place.certificate_file + place.key_file).empty())
        options.warnings.emplace_back("the certificates in --rdzv-conf have no effect without protocol=https");
}

void read_rdzv_conf(const Setting& setting, EtcdSettings& etcd, Options& options) {
    constexpr std::array needless{"read_timeout", "close_timeout", "heartbeat_timeout",      "store_type",
                                  "use_libuv",    "rank",          "cas_backoff_max_seconds"};
    AgentSpec& spec = options.spec;
    std::optional<Duration> interval;
    std::optional<int> attempts;
    for (const std::string& entry : split(setting.value, ',')) {
        const std::size_t equals = entry.find('=');
        const std::string key{trim(entry.substr(0, equals))};
        if (key.empty() || equals == std::string::npos) reject(setting, "KEY=VALUE, or several with commas");
        const Setting value{std::string{trim(entry.substr(equals + 1))},
                            fmt::format("{} {}", setting.origin, printable(key))};
        if (options.etcd && etcd.take(key, value)) continue;
        if (key == "join_timeout" || key == "timeout") {
            spec.join_timeout = to_duration(value, 100ms);
        } else if (key == "last_call_timeout") {
            spec.recovery.last_call = to_duration(value, 0ms);
        } else if (key == "keep_alive_interval") {
            interval = to_duration(value, 100ms);
        } else if (key == "keep_alive_max_attempt") {
            attempts = to_number(value, 1, 10000);
        } else if (key == "is_host") {
            constexpr std::array answers{"0", "false", "f", "no", "n", "1", "true", "t", "yes", "y"};
            const auto* answer = std::ranges::find(answers, lower_case(value.value));
            if (answer == answers.end()) reject(value, "true or false");
            options.is_host = answer - answers.begin() >= std::ssize(answers) / 2;
        } else if (key == "store_type" && value.value != "tcp") {
            reject_input("dlaunch's nodes meet over TCP, not with {}={}; make the endpoint a host", value.origin,
                         printable(value.value));
        } else if (std::ranges::count(needless, key) == 0) {
            options.warnings.push_back(value.origin + " is unknown, and has no effect");
        }
    }
    if (interval || attempts)
        spec.heartbeat_timeout = std::min(interval.value_or(5s) * attempts.value_or(3), longest_duration);
}

void read_signals(const Setting& setting, AgentSpec& spec) {
    constexpr std::array usable{SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    for (const std::string& name : split(setting.value, ',')) {
        const int signal = signal_number(trim(name)).value_or(0);
        if (std::ranges::count(usable, signal) == 0)
            reject({name, setting.origin}, "SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM or SIGXCPU");
        spec.stop_signals.push_back(signal);
    }
}

}  // namespace

void read_torchrun_options(const SettingReader& reader, const Environment& environment, Options& options) {
    read_logs(reader, environment, options.spec.output);
    EtcdSettings etcd;
    if (const Setting* conf = reader.unless_empty("rdzv-conf")) read_rdzv_conf(*conf, etcd, options);
    if (options.etcd) read_etcd(reader, std::move(etcd), options);
    if (const Setting* signals = reader.unless_empty("signals-to-handle")) read_signals(*signals, options.spec);

    static_cast<void>(reader.choice("start-method", {"spawn", "fork", "forkserver"}));
    if (const Setting* specs = reader.unless_empty("logs-specs"); specs != nullptr && specs->value != "default") {
        reject_input("{} {} is a Python plug-in, which dlaunch cannot load; use --log-dir, --redirects and --tee",
                     specs->origin, quote(specs->value));
    }
    if (const Setting* handler = reader.unless_empty("event-log-handler");
        handler != nullptr && handler->value != "null")
        options.warnings.push_back(handler->origin + " has no effect; --report FILE records the outcome");
}

}  // namespace dlaunch
