#pragma once

#include <algorithm>

#include "common/failure.hpp"
#include "common/net/address.hpp"
#include "common/time.hpp"
#include "launcher/options/command_line.hpp"

namespace dlaunch {

[[noreturn]] inline void reject(const Setting& setting, std::string_view wanted) {
    const std::string_view value = setting.value;
    const char* likely_cause = value.starts_with('$') ? "; no shell expanded that, so check the quotes around it" : "";
    reject_input("{} takes {}, not {}{}", setting.origin, wanted, quote(value),
                 value.empty() ? "; is a shell variable unset?" : likely_cause);
}

inline int to_number(const Setting& setting, int least, int most, std::string_view otherwise = "") {
    const auto number = parse_integer(trim(setting.value));
    if (!number || *number < least || *number > most)
        reject(setting, fmt::format("a number from {} to {}{}", least, most, otherwise));
    return static_cast<int>(*number);
}

inline Duration to_duration(const Setting& setting, Duration least) {
    const auto duration = parse_duration(trim(setting.value));
    if (!duration || *duration < least) {
        reject(setting, fmt::format("a time such as 30, 500ms or 5m{}",
                                    least > 0ms ? fmt::format(", at least {}", describe(least)) : ""));
    }
    return *duration;
}

/// The value of a switch: a word in any letter case, or a number, as torchrun takes.
inline std::optional<bool> parse_switch(std::string_view text) {
    const std::string value = lower_case(trim(text));
    if (const auto number = parse_integer(value)) return *number != 0;
    if (value == "true" || value == "yes" || value == "on") return true;
    if (value == "false" || value == "no" || value == "off") return false;
    return std::nullopt;
}

/// Typed access to the settings. Of a repeated option, the last counts.
class SettingReader {
public:
    explicit SettingReader(const CommandLine& line) : line_{line} {}

    [[nodiscard]] bool is_mpiruns() const { return line_.is_mpiruns; }

    [[nodiscard]] std::vector<Setting> all(std::string_view name) const {
        const auto found = line_.settings.find(name);
        return found == line_.settings.end() ? std::vector<Setting>{} : found->second;
    }

    [[nodiscard]] const Setting* last(std::string_view name) const {
        const auto found = line_.settings.find(name);
        return found == line_.settings.end() ? nullptr : &found->second.back();
    }

    /// The value as text. An empty one is an error, since it is nearly always an unset shell variable.
    [[nodiscard]] std::string text(std::string_view name, std::string_view otherwise = "") const {
        const Setting* setting = last(name);
        if (setting != nullptr && setting->value.empty())
            reject_input("{} is empty; is a shell variable unset?", setting->origin);
        return setting != nullptr ? setting->value : std::string{otherwise};
    }

    /// The last setting, unless it is empty. Scripts pass on the empty string where that is torchrun's default.
    [[nodiscard]] const Setting* unless_empty(std::string_view name) const {
        const Setting* setting = last(name);
        return setting != nullptr && !trim(setting->value).empty() ? setting : nullptr;
    }

    [[nodiscard]] bool is_on(std::string_view name) const {
        const Setting* setting = last(name);
        if (setting == nullptr) return false;
        const auto on = parse_switch(setting->value);
        if (!on) reject(*setting, "no value, or 0 or 1");
        return *on;
    }

    [[nodiscard]] std::optional<int> number(std::string_view name, int least, int most) const {
        const Setting* setting = last(name);
        return setting != nullptr ? std::optional{to_number(*setting, least, most)} : std::nullopt;
    }

    void duration(std::string_view name, Duration least, Duration& value) const {
        if (const Setting* setting = last(name)) value = to_duration(*setting, least);
    }

    [[nodiscard]] std::optional<std::size_t> choice(std::string_view name,
                                                    const std::vector<std::string>& choices) const {
        const Setting* setting = last(name);
        if (setting == nullptr) return std::nullopt;
        const auto found = std::ranges::find(choices, lower_case(trim(setting->value)));
        if (found == choices.end()) reject(*setting, fmt::format("one of {}", join(choices, ", ")));
        return static_cast<std::size_t>(found - choices.begin());
    }

    [[nodiscard]] std::optional<Endpoint> endpoint(std::string_view name) const {
        const Setting* setting = last(name);
        if (setting == nullptr) return std::nullopt;
        auto endpoint = Endpoint::parse(trim(setting->value));
        if (!endpoint && (setting->value.starts_with(':') || setting->value.ends_with(':')))
            reject_input("{} is {}, which lacks a part; is a shell variable unset?", setting->origin,
                         quote(setting->value));
        if (!endpoint) reject(*setting, "HOST, HOST:PORT or [IPV6]:PORT");
        return endpoint;
    }

    [[nodiscard]] std::string host(std::string_view name) const {
        const auto parsed = endpoint(name);
        if (parsed && parsed->port) reject(*last(name), "a host with no port");
        return parsed ? parsed->host : "";
    }

private:
    const CommandLine& line_;
};

}  // namespace dlaunch
