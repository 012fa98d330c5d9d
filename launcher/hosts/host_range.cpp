#include "launcher/hosts/host_range.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_hosts = most_members;
constexpr std::int64_t longest_range = 65536;  // Slurm's own limit.

class Expander {
public:
    Expander(std::string_view item, std::string_view origin) : item_{item}, origin_{origin} {}

    void expand_into(std::vector<std::string>& hosts) {
        parse();
        check_room(hosts.size() + count_);

        std::vector<std::size_t> choice(groups_.size());
        for (std::size_t serial = 0; serial < count_; ++serial) {
            // Slurm varies the last group fastest, and then the others from the left.
            std::size_t rest = serial;
            for (std::size_t step = 0; step < groups_.size(); ++step) {
                const std::size_t group = (step + groups_.size() - 1) % groups_.size();
                choice[group] = rest % groups_[group].size();
                rest /= groups_[group].size();
            }
            std::string name = texts_.front();
            for (std::size_t group = 0; group < groups_.size(); ++group)
                name += groups_[group][choice[group]] + texts_[group + 1];
            if (name.size() > longest_name) fail(fmt::format("a name may have at most {} characters", longest_name));
            hosts.push_back(std::move(name));
        }
    }

private:
    [[noreturn]] void fail(std::string_view why) const {
        reject_input("{}: cannot read {}: {}", origin_, quote(item_), why);
    }

    void check_room(std::size_t hosts) const {
        if (hosts > most_hosts) fail(fmt::format("a list may have at most {} hosts", most_hosts));
    }

    void parse() {
        constexpr std::size_t most_groups = 16;
        for (std::string_view rest = item_;;) {
            const std::size_t open = rest.find_first_of("[]");
            texts_.emplace_back(rest.substr(0, open));
            if (open == std::string_view::npos) return;
            const std::size_t close = rest.find_first_of("[]", open + 1);
            if (rest[open] != '[' || close == std::string_view::npos || rest[close] != ']')
                fail("its brackets do not pair up");
            if (groups_.size() == most_groups) fail("it has too many brackets");
            groups_.emplace_back();
            for (const std::string& range : split(rest.substr(open + 1, close - open - 1), ',')) add_range(range);
            count_ *= groups_.back().size();
            rest.remove_prefix(close + 1);
        }
    }

    void add_range(const std::string& range) {
        const std::vector<std::string> ends = split(range, '-');
        const auto first = number(ends.front());
        const auto last = number(ends.back());
        if (ends.size() > 2 || !first || !last || *first > *last) {
            fail(fmt::format("{} is not a number or an ascending range such as 01-16", quote(range)));
        }
        if (*last - *first >= longest_range) fail(fmt::format("a range may have at most {} hosts", longest_range));
        check_room(count_ * (groups_.back().size() + static_cast<std::size_t>(*last - *first) + 1));
        for (std::int64_t offset = 0; offset <= *last - *first; ++offset) {
            // The first number's width, leading zeros included, is the least width of all.
            const std::string digits = std::to_string(*first + offset);
            groups_.back().push_back(
                std::string(ends.front().size() - std::min(ends.front().size(), digits.size()), '0') + digits);
        }
    }

    static std::optional<std::int64_t> number(const std::string& text) {
        return text.size() <= 20 && text.find_first_not_of("0123456789") == std::string::npos ? parse_integer(text)
                                                                                              : std::nullopt;
    }

    std::string_view item_;
    std::string_view origin_;
    /// The texts around the bracketed groups. They alternate, so there is one more text than groups.
    std::vector<std::string> texts_;
    std::vector<std::vector<std::string>> groups_;
    /// The names that the finished groups make.
    std::size_t count_ = 1;
};

}  // namespace

std::vector<std::string> split_host_list(std::string_view list) {
    std::vector<std::string> items(1);
    bool in_brackets = false;
    for (const char letter : list) {
        if (letter == '[' || letter == ']') in_brackets = letter == '[';
        if (in_brackets || std::string_view{", \t\r\n"}.find(letter) == std::string_view::npos) {
            items.back() += letter;
        } else if (!items.back().empty()) {
            items.emplace_back();
        }
    }
    if (items.back().empty()) items.pop_back();
    return items;
}

std::vector<std::string> expand_hosts(std::string_view list, std::string_view origin) {
    std::vector<std::string> hosts;
    for (const std::string& item : split_host_list(list)) Expander{item, origin}.expand_into(hosts);
    return hosts;
}

}  // namespace dlaunch
