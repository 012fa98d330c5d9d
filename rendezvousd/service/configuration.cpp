#include "rendezvousd/service/configuration.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/failure.hpp"
#include "common/os/exec.hpp"
#include "common/os/folder.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {
namespace {

using Json = nlohmann::json;

constexpr std::size_t longest_file = 1U << 20U;

/// One value, and what to call it in a complaint.
struct Value {
    Json json;
    std::string origin;

    [[noreturn]] void reject(std::string_view wanted) const {
        reject_input("{} takes {}, not {}", origin, wanted,
                     printable(json.dump(-1, ' ', false, Json::error_handler_t::replace)));
    }

    [[nodiscard]] std::string text(std::string_view wanted = "a string") const {
        if (!json.is_string() || json.get<std::string>().empty()) reject(wanted);
        return json.get<std::string>();
    }

    [[nodiscard]] std::size_t count(std::size_t most) const {
        if (!json.is_number_unsigned() || json < 1 || json > most)
            reject(fmt::format("a whole number from 1 to {}", most));
        return json.get<std::size_t>();
    }

    [[nodiscard]] bool truth() const {
        if (!json.is_boolean()) reject("true or false");
        return json.get<bool>();
    }

    [[nodiscard]] Duration time(Duration least, Duration most, std::string_view wanted) const {
        const auto parsed = parse_duration(json.is_string() ? json.get<std::string>() : json.dump());
        if (!parsed || *parsed < least || *parsed > most) reject(wanted);
        return *parsed;
    }

    [[nodiscard]] std::vector<Value> items() const {
        if (!json.is_array()) reject("a list");
        std::vector<Value> values;
        for (const Json& item : json) values.push_back({item, origin});
        return values;
    }

    [[nodiscard]] Endpoint endpoint() const {
        constexpr std::string_view wanted = "HOST:PORT or [IPV6]:PORT";
        const auto parsed = Endpoint::parse(text(wanted));
        if (!parsed) reject(wanted);
        return *parsed;
    }
};

/// Refuses deep nesting, and a key that is there twice, of which the parser would let the later win in silence.
/// This is a pass of its own, because the parser takes quadratic time for a list of objects if it has a callback.
class ShapeCheck final : public Json::json_sax_t {
public:
    explicit ShapeCheck(std::string path) : path_{std::move(path)} {}

    bool start_object(std::size_t /*size*/) override { return open(); }
    bool start_array(std::size_t /*size*/) override { return open(); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }
    bool key(std::string& name) override {
        if (!keys_by_depth_.back().insert(name).second)
            reject_input("{}: {} is there twice", printable(path_), quote(name));
        return true;
    }
    bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
        const std::string_view what = error.what();
        reject_input("{}: {}", printable(path_), printable(what.substr(what.find("] ") + 2), 400));
    }

    bool null() override { return true; }
    bool boolean(bool /*value*/) override { return true; }
    bool number_integer(std::int64_t /*value*/) override { return true; }
    bool number_unsigned(std::uint64_t /*value*/) override { return true; }
    bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
    bool string(std::string& /*value*/) override { return true; }
    bool binary(Json::binary_t& /*value*/) override { return true; }

private:
    bool open() {
        if (keys_by_depth_.size() > 8) reject_input("{} is nested too deeply", quote(path_));
        keys_by_depth_.emplace_back();
        return true;
    }
    bool close() {
        keys_by_depth_.pop_back();
        return true;
    }

    std::string path_;
    std::vector<std::set<std::string>> keys_by_depth_;
};

Json read_json(const std::filesystem::path& file) {
    const std::string& path = file.native();
    const auto text = read_file(file, longest_file + 1);
    if (!text) reject_input("cannot read the configuration {} on {}: {}", quote(path), this_host(), error_text(errno));
    if (text->size() > longest_file) reject_input("{} is over 1 MiB; is it the configuration?", quote(path));
    ShapeCheck check{path};
    Json::sax_parse(*text, &check, Json::input_format_t::json, true, true);
    return Json::parse(*text, nullptr, true, true);
}

using Settings = std::map<std::string, Value>;

void add_settings(const Value& object, const std::string& file, const std::string& prefix, Settings& settings) {
    if (!object.json.is_object()) object.reject("an object");
    for (const auto& [key, json] : object.json.items()) {
        const Value value{json, fmt::format("{}: {}{}", printable(file), prefix, printable(key))};
        if (prefix.empty() && key == "limits") {
            add_settings(value, file, "limits.", settings);
        } else {
            settings[prefix + key] = value;
        }
    }
}

Settings gather_settings(const Flags& flags) {
    Settings settings;
    if (!flags.config.empty())
        add_settings({read_json(flags.config), printable(flags.config)}, flags.config, "", settings);
    // A path in the file is relative to the file, and one in a flag to the working directory.
    for (const char* name : {"state_dir", "key_dir", "secret_file", "etcd_cacert", "etcd_cert", "etcd_key"}) {
        if (!settings.contains(name)) continue;
        const std::filesystem::path path = settings[name].text("a path");
        settings[name].json = (std::filesystem::path{flags.config}.parent_path() / path).native();
    }
    const auto take = [&](const std::string& name, bool given, const Json& json) {
        std::string flag = "--" + name;
        std::ranges::replace(flag, '_', '-');
        if (given) settings[name] = {json, flag};
    };
    take("listen", !flags.listen.empty(), flags.listen);
    take("metrics_listen", !flags.metrics_listen.empty(), flags.metrics_listen);
    take("state_dir", !flags.state_dir.empty(), flags.state_dir);
    take("etcd", !flags.etcd.empty(), flags.etcd);
    take("key_dir", !flags.key_dir.empty(), flags.key_dir);
    take("secret_file", !flags.secret_file.empty(), flags.secret_file);
    take("log_format", !flags.log_format.empty(), flags.log_format);
    take("insecure", flags.insecure, true);
    take("torch_clients", !flags.torch_clients.empty(), flags.torch_clients);
    if (flags.store_size > 0) settings["limits.bytes"] = {flags.store_size, "--store-size"};
    return settings;
}

std::string read_named_key(const std::filesystem::path& folder, const std::string& file) {
    const std::string path = folder / file;
    if (!is_file(path)) reject_input("{} is not a file", quote(path));
    std::string secret = read_secret_file(path);
    // Whoever made the key chose the name in it, but the administrator names the file.
    const std::string expected = file.substr(0, std::min(file.find('@'), file.size() - 4));
    if (expected.empty() || name_in_secret(secret) != expected) {
        reject_input(
            "{} does not hold a key named {}; `dlaunchctl keygen NAME` makes one, for NAME.key or NAME@ANYTHING.key{}",
            quote(path), quote(expected), advise_on_secret(secret, "That file"));
    }
    return secret;
}

void read_key_folder(const Value& value, Access& access) {
    const std::filesystem::path folder = value.text("a folder");
    if (::access((folder / ".").c_str(), R_OK) != 0)
        reject_input("{}: cannot read {}: {}", value.origin, quote(folder.native()), error_text(errno));
    for (const std::string& file : list_folder(folder)) {
        try {
            if (file.ends_with(".key") && !file.starts_with('.'))
                access.secrets.push_back(read_named_key(folder, file));
        } catch (const Failure& failure) {
            access.refused_keys.emplace_back(failure.what());
        }
    }
}

void apply_access(const std::string& name, const Value& value, Access& access) {
    if (name == "insecure") {
        access.insecure = value.truth();
    } else if (name == "administrators") {
        for (const Value& item : value.items()) {
            if (!is_valid_key_name(item.text("names of keys"))) item.reject("names of keys");
            access.administrators.insert(item.text());
        }
    } else if (name == "key_dir") {
        access.needs_key = true;
        read_key_folder(value, access);
    } else if (name == "secret_file") {
        access.needs_key = true;
        access.secrets.push_back(read_secret_file(value.text("a path")));
    } else {
        reject_input("{} is not a setting; see rendezvousd(8)", value.origin);
    }
}

void apply_rule(const std::string& name, const Value& value, ServiceRules& rules) {
    if (name == "torch_clients") {
        for (const Value& item : value.items()) {
            const auto network = Cidr::parse(item.text("networks such as 10.0.0.0/8"));
            if (!network) item.reject("networks such as 10.0.0.0/8");
            rules.torch_clients.push_back(*network);
        }
    } else if (name == "keep_finished") {
        rules.keep_finished =
            value.time(1s, longest_duration, R"(a time such as "30m" or "168h", from a second to a year)");
    } else if (name == "limits.connections") {
        rules.access.most_connections = value.count(INT32_MAX);
    } else if (name == "limits.unfinished_handshakes") {
        rules.unfinished_handshakes = static_cast<int>(value.count(INT32_MAX));
    } else if (name == "limits.jobs") {
        rules.jobs = value.count(INT32_MAX);
    } else if (name == "limits.job_bytes") {
        rules.job_bytes = value.count(std::size_t{1} << 40U);
    } else if (name == "limits.keys") {
        rules.keys = value.count(INT32_MAX);
    } else if (name == "limits.bytes") {
        rules.bytes = value.count(std::size_t{1} << 40U);
    } else if (name == "limits.buffers") {
        rules.buffers = value.count(std::size_t{1} << 40U);
    } else {
        apply_access(name, value, rules.access);
    }
}

std::vector<EtcdUrl> read_etcd_urls(const Value& value, bool tls_by_default) {
    std::vector<std::string> urls;
    for (const Value& item : value.json.is_array() ? value.items() : std::vector<Value>(1, value))
        urls.push_back(item.text("URLs such as http://HOST:2379"));
    return parse_etcd_urls(join(urls, ","), value.origin, tls_by_default);
}

void apply_etcd(const std::string& name, const Value& value, EtcdSettings& etcd) {
    if (name == "etcd_prefix") {
        etcd.prefix = value.text();
        if (etcd.prefix != printable(etcd.prefix, 200)) value.reject("a plain text of at most 200 bytes");
        if (!etcd.prefix.ends_with('/')) etcd.prefix += '/';
    } else if (name == "etcd_lease") {
        etcd.lease = value.time(1s, 10min, R"(a time such as "5s", from a second to 10 minutes)");
    } else if (name == "etcd_compaction") {
        etcd.compacts = value.truth();
    } else if (name == "etcd_cacert") {
        etcd.tls.authority = value.text();
    } else if (name == "etcd_cert") {
        etcd.tls.certificate = value.text();
    } else if (name == "etcd_key") {
        etcd.tls.key = value.text();
    } else {
        reject_input("{} is not a setting; see rendezvousd(8)", value.origin);
    }
}

/// Takes the settings of etcd out of the others.
std::optional<EtcdSettings> take_etcd(Settings& settings) {
    const auto urls = settings.extract("etcd");
    EtcdSettings etcd;
    for (const auto& [name, value] : settings) {
        if (!name.starts_with("etcd_")) continue;
        apply_etcd(name, value, etcd);
        if (!urls) reject_input("{} needs the setting etcd, or --etcd", value.origin);
    }
    if (!urls) return std::nullopt;
    std::erase_if(settings, [](const auto& setting) { return setting.first.starts_with("etcd_"); });
    etcd.members = read_etcd_urls(urls.mapped(), etcd.tls.any());
    if (etcd.tls.any() && !std::ranges::all_of(etcd.members, &EtcdUrl::tls))
        urls.mapped().reject("https:// beside etcd_cacert, etcd_cert or etcd_key");
    static_cast<void>(EtcdClient{etcd.access()});  // It checks the files.
    return etcd;
}

/// The package's configuration names a state_dir, which does no harm beside etcd as long as nothing is stored there.
void refuse_to_drop_state(const std::filesystem::path& folder) {
    std::error_code error;
    if (folder.empty() || (!std::filesystem::exists(folder / "state.db", error) && !error)) return;
    reject_input(
        "with etcd, the state in {} on {} would be left behind; copy it to etcd with --import-state if it is not there "
        "yet, and then take state_dir out of the settings",
        quote(folder.string()), this_host());
}

}  // namespace

Configuration load_configuration(const Flags& flags) {
    Settings settings = gather_settings(flags);
    Configuration configuration{.etcd = take_etcd(settings)};
    // All users share etcd's quota, and a larger state makes a take-over longer.
    if (configuration.etcd) {
        configuration.rules.bytes = 64U << 20U;
        configuration.rules.job_bytes = 128U << 20U;
    }
    for (const auto& [name, value] : settings) {
        if (name == "listen") {
            configuration.listen = value.endpoint();
        } else if (name == "metrics_listen") {
            if (!configuration.metrics_listen.emplace(value.endpoint()).port) value.reject("HOST:PORT");
        } else if (name == "state_dir") {
            configuration.state_dir = value.text();
            if (is_file(configuration.state_dir)) value.reject("a folder");
        } else if (name == "log_format") {
            constexpr std::array<std::string_view, 4> names{"auto", "text", "journal", "json"};
            const auto* found = std::ranges::find(names, value.text());
            if (found == names.end()) value.reject("auto, text, journal or json");
            configuration.log_format = static_cast<LogFormat>(found - names.begin());
        } else {
            apply_rule(name, value, configuration.rules);
        }
    }
    if (!flags.import_state.empty() && !configuration.etcd) reject_input("--import-state needs --etcd");
    if (configuration.etcd) {
        const std::filesystem::path unused = std::exchange(configuration.state_dir, {});
        if (flags.import_state.empty()) refuse_to_drop_state(unused);
    }
    return configuration;
}

}  // namespace dlaunch
