#include "launcher/hosts/host_filter.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/failure.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/hosts/host_range.hpp"

namespace dlaunch {
namespace {

/// The most hosts and slots that a filter's ranges may expand to. A short filter could otherwise take minutes.
constexpr std::size_t most_filter_mentions = 2U << 20U;

/// The slots that a filter names, by position in the host list. No slots means the whole host.
using Selection = std::map<std::size_t, std::set<int>>;

/// One host or a range of them, as a filter names it, with the slots that follow.
struct FilterItem {
    std::string hosts;
    std::vector<std::string> slots;
};

/// Items stand between DeepSpeed's @, or between srun's commas. After a colon, numbers are that host's slots.
std::vector<FilterItem> split_filter(const HostIndex& index, const std::string& text) {
    std::vector<FilterItem> items;
    for (const std::string& part : split(text, '@')) {
        const std::vector<std::string> pieces = split_host_list(part);
        if (pieces.empty()) items.emplace_back();
        const std::size_t first = items.size();
        for (const std::string& piece : pieces) {
            FilterItem* last = items.size() > first ? &items.back() : nullptr;
            const bool is_number = piece.find_first_not_of("0123456789-") == std::string::npos;
            // An IPv6 address has colons of its own.
            const std::size_t colon = index.find(piece) ? std::string::npos : piece.rfind(':');
            if (last != nullptr && (colon == 0 || (is_number && !last->slots.empty()))) {
                std::erase(last->slots, "");  // A blank after the colon.
                last->slots.push_back(piece.substr(colon == 0 ? 1 : 0));
                continue;
            }
            items.push_back({piece.substr(0, colon)});
            if (colon != std::string::npos) items.back().slots = {piece.substr(colon + 1)};
        }
    }
    return items;
}

/// Adds a slot, or a range such as 0-3, and returns how many that names.
std::size_t add_slots(const std::string& range, const Host& host, std::string_view flag, std::set<int>& slots) {
    const int count = host.slots.value_or(most_ranks_per_member);
    const std::vector<std::string> ends = split(range, '-');
    const auto first = parse_integer(ends.front());
    const auto last = parse_integer(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last || *last >= count)
        reject_input("{}: {} has no slot {}; its slots are 0 to {}{}", flag, host.name, quote(range), count - 1,
                     host.slots && last >= count
                         ? ". A slot is a GPU's index, so give the host a slot for each GPU that it has"
                         : "");
    for (auto slot = *first; slot <= *last; ++slot) slots.insert(static_cast<int>(slot));
    return static_cast<std::size_t>(*last - *first + 1);
}

Selection parse_selection(const std::vector<Host>& hosts, const std::string& text, std::string_view flag) {
    const HostIndex index{hosts};
    Selection selection;
    std::size_t mentions = 0;
    const auto count = [&](std::size_t more) {
        mentions += more;
        if (mentions > most_filter_mentions)
            reject_input("{} names hosts and slots over {} times in all; name each once", flag, most_filter_mentions);
    };
    for (const FilterItem& item : split_filter(index, text)) {
        for (const std::string& name : item.hosts.empty() ? std::vector{item.hosts} : expand_hosts(item.hosts, flag)) {
            count(1);
            const auto place = index.find(name);
            if (!place) {
                reject_input("{} names {}, which is not among the hosts: {}; write HOST, or HOST:0,1 for some GPUs",
                             flag, quote(name), list_some(names_of(hosts)));
            }
            const auto [entry, is_new] = selection.try_emplace(*place);
            if (item.slots.empty()) entry->second.clear();
            if (!is_new && entry->second.empty()) continue;
            for (const std::string& range : item.slots) count(add_slots(range, hosts[*place], flag, entry->second));
        }
    }
    return selection;
}

std::vector<int> other_slots(const Host& host, const std::set<int>& excluded) {
    if (!host.slots)
        reject_input("--exclude cannot tell which slots of {} are left; give it slots=N, or use --include", host.name);
    std::vector<int> kept;
    for (int slot = 0; slot < *host.slots; ++slot) {
        if (!excluded.contains(slot)) kept.push_back(slot);
    }
    return kept;
}

}  // namespace

std::vector<Host> filter_hosts(const std::vector<Host>& hosts, const std::string& include, const std::string& exclude) {
    if (include.empty() && exclude.empty()) return hosts;
    if (!include.empty() && !exclude.empty()) reject_input("--include and --exclude exclude each other; give one");
    const bool including = !include.empty();
    const Selection selection =
        parse_selection(hosts, including ? include : exclude, including ? "--include" : "--exclude");

    std::vector<Host> kept;
    for (std::size_t index = 0; index < hosts.size(); ++index) {
        Host host = hosts[index];
        const auto named = selection.find(index);
        if (named == selection.end() || named->second.empty()) {
            if (including == (named != selection.end())) kept.push_back(std::move(host));
            continue;
        }
        host.gpus =
            including ? std::vector<int>{named->second.begin(), named->second.end()} : other_slots(host, named->second);
        host.slots = static_cast<int>(host.gpus.size());
        if (!host.gpus.empty()) kept.push_back(std::move(host));
    }
    if (kept.empty()) reject_input("--exclude leaves no host to run on");
    return kept;
}

}  // namespace dlaunch
