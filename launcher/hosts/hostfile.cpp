#include "launcher/hosts/hostfile.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "common/failure.hpp"
#include "common/net/address.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/hosts/host_range.hpp"
#include "launcher/hosts/text_file.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t longest_line = 65536;
/// The most names that ranges may expand to, which is as many as a file may have lines.
/// A few ranges could otherwise keep the parser busy for minutes.
constexpr std::size_t most_mentions = 2U << 20U;

bool is_name(std::string_view text, std::string_view also_allowed) {
    return !text.empty() && !text.starts_with('-') && std::ranges::all_of(text, [&](char letter) {
        return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
               (letter >= '0' && letter <= '9') || also_allowed.find(letter) != std::string_view::npos;
    });
}

void check_name_length(std::string_view name, std::string_view origin) {
    if (name.size() > longest_name)
        reject_input("{}: cannot read {}: a name may have at most {} characters", origin, quote(name), longest_name);
}

int to_count(std::string_view text, std::string_view token, std::string_view origin, int most = most_ranks_per_member) {
    const auto number = parse_integer(text);
    if (!number || *number < 1 || *number > most)
        reject_input("{}: {} needs a number from 1 to {}", origin, quote(token), most);
    return static_cast<int>(*number);
}

/// Throws if the text begins as a URL does, whose slashes would otherwise be taken for a comment.
void refuse_url(std::string_view text, std::string_view origin) {
    const std::size_t end = text.find("://");
    if (end != std::string_view::npos && is_name(text.substr(0, end), ""))
        reject_input("{}: write the host without {}", origin, quote(text.substr(0, end + 3)));
}

/// What one line or list item says: hosts, and what they have in common.
struct Entry {
    std::vector<std::string> names;
    Host shared;
};

/// Parses [USER@]HOST[:SLOTS], where HOST may be a range or an IPv6 address, bare or in brackets.
Entry parse_entry(std::string_view token, std::string_view origin) {
    refuse_url(token, origin);
    Entry entry;
    std::string_view host = token;
    if (const std::size_t at = host.rfind('@'); at != std::string_view::npos) {
        entry.shared.user = host.substr(0, at);
        if (!is_name(entry.shared.user, "._-@\\"))
            reject_input("{}: {} has no valid user before the @", origin, quote(token));
        check_name_length(entry.shared.user, origin);
        host.remove_prefix(at + 1);
    }
    if (const std::size_t colon = host.rfind(':');
        colon != std::string_view::npos && !host.ends_with(']') && !Address::parse(host)) {
        if (parse_integer(host.substr(colon + 1)) > most_ranks_per_member) {
            reject_input("{}: {} needs a number from 1 to {}; {}", origin, quote(token), most_ranks_per_member,
                         port_advice);
        }
        entry.shared.slots = to_count(host.substr(colon + 1), token, origin);
        host = host.substr(0, colon);
    }
    if (host.starts_with('[') && host.ends_with(']') && Address::parse(host.substr(1, host.size() - 2))) {
        host = host.substr(1, host.size() - 2);
    }
    entry.names = expand_hosts(host, origin);
    if (entry.names.empty()) reject_input("{}: {} names no host", origin, quote(token));
    for (const std::string& name : entry.names) check_host_name(name, origin);
    return entry;
}

/// What the words after a line's hosts say of each of them.
struct Attributes {
    std::optional<int> slots;
    /// The word that gave the slots, quoted.
    std::string slots_word;
    std::optional<int> most_slots;
    std::string user;
    std::optional<int> port;
};

Attributes read_attributes(std::span<const std::string> tokens, std::string_view origin) {
    Attributes attributes;
    for (const std::string& token : tokens) {
        const std::size_t equals = token.find('=');
        std::string key = lower_case(token.substr(0, equals));
        std::ranges::replace(key, '-', '_');
        const std::string value = equals == std::string::npos ? "" : token.substr(equals + 1);
        if (key == "slots" || key == "cpu" || key == "count") {
            if (attributes.slots) reject_input("{}: {} gives the slots a second time", origin, quote(token));
            attributes.slots = to_count(value, token, origin);
            attributes.slots_word = quote(token);
        } else if (key == "max_slots" || key == "slots_max") {
            attributes.most_slots = to_count(value, token, origin);
        } else if ((key == "user" || key == "username") && is_name(value, "._-@\\")) {
            check_name_length(value, origin);
            attributes.user = value;
        } else if (key == "port") {
            attributes.port = to_count(value, token, origin, UINT16_MAX);
        } else if (key != "binding" && key != "ifhn") {  // MPICH's, about its own processes.
            reject_input("{}: cannot read {}; a line is HOST, HOST:SLOTS or HOST slots=SLOTS", origin, quote(token));
        }
    }
    return attributes;
}

void apply_attributes(const Attributes& attributes, std::string_view origin, Host& host) {
    if (host.slots && attributes.slots)
        reject_input("{}: {} gives the slots a second time", origin, attributes.slots_word);
    if (!host.slots) host.slots = attributes.slots ? attributes.slots : attributes.most_slots;
    if (attributes.most_slots && host.slots > attributes.most_slots)
        reject_input("{}: max_slots is below slots", origin);
    if (!attributes.user.empty()) host.user = attributes.user;
    host.port = attributes.port;
}

/// Merges repeats of a host. Only letter case is ignored, so a name with a domain is another host.
class HostCollector {
public:
    void add(const Entry& entry, std::string_view origin) {
        mentions_ += entry.names.size();
        if (mentions_ > most_mentions)
            reject_input("{}: hosts are named over {} times in all; write HOST slots=N instead", origin, most_mentions);
        for (const std::string& name : entry.names) {
            const auto [place, is_new] = places_.try_emplace({lower_case(name), entry.shared.port}, hosts_.size());
            if (is_new) {
                check_host_count(hosts_.size() + 1, origin);
                hosts_.emplace_back(entry.shared).name = name;
                continue;
            }
            Host& host = hosts_[place->second];
            if (!entry.shared.user.empty() && !host.user.empty() && entry.shared.user != host.user) {
                reject_input("{}: {} was named before with another user", origin, quote(name));
            }
            if (host.user.empty()) host.user = entry.shared.user;
            host.slots = host.slots.value_or(1) + entry.shared.slots.value_or(1);
            if (host.slots > most_ranks_per_member)
                reject_input("{}: {} has more than {} slots", origin, quote(name), most_ranks_per_member);
        }
    }

    std::vector<Host> finish(std::string_view origin) {
        if (hosts_.empty()) reject_input("{} names no host; list one per line, or separate them with commas", origin);
        return std::move(hosts_);
    }

private:
    std::vector<Host> hosts_;
    std::size_t mentions_ = 0;
    std::map<std::pair<std::string, std::optional<int>>, std::size_t> places_;
};

/// Removes #, // and /* */ comments. The last may span lines.
std::string strip_comments(std::string_view line, bool& in_block) {
    std::string kept;
    while (!line.empty() && (in_block || !(line.starts_with('#') || line.starts_with("//")))) {
        if (line.starts_with(in_block ? "*/" : "/*")) {
            in_block = !in_block;
            kept += ' ';
            line.remove_prefix(2);
        } else if (line.starts_with("\xc2\xa0")) {  // A no-break space, pasted from a web page.
            kept += ' ';
            line.remove_prefix(2);
        } else {
            if (!in_block) kept += line.front();
            line.remove_prefix(1);
        }
    }
    return kept;
}

/// Splits a line into tokens. Blanks around = and before a count do not separate tokens.
std::vector<std::string> tokens_of(const std::string& line) {
    std::vector<std::string> tokens;
    for (const std::string& word : words(line)) {
        const bool continues =
            !tokens.empty() && (word.starts_with('=') || tokens.back().ends_with('=') || word == ":" ||
                                (tokens.back().ends_with(':') && !tokens.back().ends_with("::")));
        if (continues) {
            tokens.back() += word;
        } else {
            tokens.push_back(word);
        }
    }
    return tokens;
}

}  // namespace

void check_host_count(std::size_t hosts, std::string_view origin) {
    if (hosts > most_members) reject_input("{}: a job may have at most {} hosts", origin, most_members);
}

void check_host_name(const std::string& name, std::string_view origin) {
    check_name_length(name, origin);
    if (is_name(name, "._-") || (Address::parse(name) && is_name(name, ":.%_-"))) return;
    reject_input("{}: {} is not a host name or an address", origin, quote(name));
}

std::vector<Host> parse_hostfile(std::string_view text, std::string_view path) {
    HostCollector collector;
    bool in_block = false;
    int number = 0;
    while (!text.empty()) {
        const std::string_view line = take_line(text);
        const std::string origin = fmt::format("{}:{}", printable(path), ++number);
        if (line.size() > longest_line) reject_input("{}: the line is longer than {} bytes", origin, longest_line);
        const std::vector<std::string> tokens = tokens_of(strip_comments(line, in_block));
        if (tokens.empty()) continue;
        if (tokens.front().ends_with(':')) refuse_url(trim(line), origin);
        std::optional<Attributes> attributes;
        for (const std::string& item : split_host_list(tokens.front())) {
            Entry entry = parse_entry(item, origin);
            if (!attributes) attributes = read_attributes(std::span{tokens}.subspan(1), origin);
            apply_attributes(*attributes, origin, entry.shared);
            collector.add(entry, origin);
        }
    }
    if (in_block) reject_input("{}:{}: a '/*' comment is never closed", printable(path), number);
    return collector.finish(fmt::format("the hostfile {}", quote(path)));
}

std::vector<Host> parse_host_list(std::string_view list) {
    HostCollector collector;
    for (const std::string& item : split_host_list(list)) collector.add(parse_entry(item, "--hosts"), "--hosts");
    return collector.finish("--hosts");
}

}  // namespace dlaunch
