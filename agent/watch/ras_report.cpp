#include "agent/watch/ras_report.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/json.hpp"
#include "common/net/address.hpp"
#include "common/protocol/rank_trace.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Each takes far more memory than its one byte.
constexpr std::ptrdiff_t most_json_values = 2'000'000;
/// Sums of counts cannot overflow.
constexpr std::int64_t largest_count = std::int64_t{1} << 56U;
constexpr std::int64_t largest_pid = 1 << 30;
constexpr std::size_t longest_hash = 18;

RasProcess ras_process(std::string_view host, std::int64_t pid) {
    const std::optional<Address> address = Address::parse(host);
    return {address ? address->text() : "unknown", static_cast<int>(std::clamp<std::int64_t>(pid, 0, largest_pid))};
}

/// By ncclResult_t, of which 0 and 7 are none.
std::string name_nccl_error(std::int64_t code) {
    static const std::map<std::int64_t, std::string> names{{0, ""},
                                                           {1, "an error of CUDA"},
                                                           {2, "an error of the system or the network"},
                                                           {6, "a peer that is gone, or a network error"},
                                                           {7, ""}};
    return names.contains(code) ? names.at(code) : fmt::format("error {}", code);
}

std::optional<RasCommunicator> read_json_communicator(const nlohmann::json& given) {
    RasCommunicator communicator{truncated(given.at("hash").get<std::string>(), longest_hash),
                                 given.at("size").get<int>()};
    const auto add = [&](const nlohmann::json& rank) -> RasMember& {
        return communicator.members.emplace_back(
            RasMember{ras_process(rank.at("host").get<std::string>(), rank.at("pid").get<std::int64_t>())});
    };
    for (const nlohmann::json& rank : given.at("ranks")) {
        const nlohmann::json& status = rank.at("status");
        const auto is_set = [&](const char* flag) { return status.at(flag).get<bool>(); };
        if (status.at("init_state") != 0 || is_set("finalize_called") || is_set("destroy_flag") || is_set("abort_flag"))
            return std::nullopt;
        RasMember& member = add(rank);
        member.error = name_nccl_error(status.at("async_error").get<std::int64_t>());
        std::ranges::transform(ras_operations, member.counts.begin(), [&](const RasOperation& operation) {
            const auto count = rank.at("collective_counts").value(std::string{operation.nccl_name}, std::int64_t{0});
            return std::clamp<std::int64_t>(count, 0, largest_count);
        });
    }
    for (const nlohmann::json& rank : given.at("missing_ranks")) {
        // One that answers, but not for this communicator, has not joined it yet or has left it.
        if (!rank.at("status").at("unresponsive").get<bool>()) return std::nullopt;
        add(rank).answered = false;
    }
    return communicator;
}

/// NCCL 2.28 leaves out the comma before the status of a missing rank.
std::string with_all_commas(std::string_view text) {
    constexpr std::string_view status = "\n          \"status\":";
    std::string mended;
    for (std::size_t found = 0; (found = text.find(status, 1)) != std::string_view::npos; text.remove_prefix(found)) {
        mended += text.substr(0, found);
        if (!mended.ends_with(',')) mended += ',';
    }
    return mended += text;
}

/// Reads the sections "Errors" and "Warnings", a line at a time.
class RasTextReader {
public:
    void read(const std::vector<std::string>& line) {
        const auto is = [&](std::size_t index, std::string_view word) {
            return index < line.size() && line[index] == word;
        };
        if (line.size() == 8 && parse_integer(line[0]) && parse_integer(line[4])) {
            sizes_[line[0]] = static_cast<int>(std::clamp<std::int64_t>(number_at(line, 4), 0, largest_pid));
        } else if (line.size() == 3 && line[0].starts_with('#')) {
            begin_block(line);
        } else if (current_ == nullptr || line.empty()) {
            return;
        } else if (is(0, "Communicator") && is(3, "different") && line.size() > 4) {
            const auto* const found = std::ranges::find(ras_operations, line[4], &RasOperation::nccl_name);
            operation_ = static_cast<std::size_t>(found - ras_operations.begin());
            if (is(4, "status")) current_->is_unclear = true;
        } else if (is(1, "ranks") && is(2, "have") && is_counting()) {
            count_ = number_at(line, 7);  // "26 ranks have launched up to operation 6650", or "have not launched".
            current_->unnamed_counts.at(operation_).insert(count_);
        } else if (is(0, "Rank") && line.size() > 6 && is(line.size() - 5, "process")) {
            read_rank(line);
        }
    }

    [[nodiscard]] RasReport finish() const {
        RasReport report;
        for (const auto& [hash, told] : communicators_) {
            RasMember rest{{std::string{unnamed_processes}}};
            bool is_unclear = told.is_unclear || told.named.empty();
            for (std::size_t operation = 0; operation < ras_operations.size(); ++operation) {
                const std::set<std::int64_t>& unnamed = told.unnamed_counts.at(operation);
                is_unclear |= unnamed.size() > 1;
                if (!unnamed.empty()) rest.counts.at(operation) = *unnamed.begin();
            }
            if (is_unclear) continue;
            RasCommunicator& communicator = report.emplace_back(RasCommunicator{hash, told.size});
            for (const auto& [rank, named] : told.named) {
                RasMember& member =
                    communicator.members.emplace_back(RasMember{named.process, named.answered, rest.counts});
                for (const auto& [operation, count] : named.counts) member.counts.at(operation) = count;
            }
            if (std::ssize(told.named) < told.size) communicator.members.push_back(rest);
        }
        return report;
    }

private:
    struct NamedRank {
        RasProcess process;
        bool answered = true;
        /// By operation.
        std::map<std::size_t, std::int64_t> counts;
    };
    struct Told {
        int size = 0;
        bool is_unclear = false;
        std::map<std::int64_t, NamedRank> named;
        /// For each operation, the counts of ranks that were not named.
        std::array<std::set<std::int64_t>, ras_operations.size()> unnamed_counts;
    };

    static std::int64_t number_at(const std::vector<std::string>& line, std::size_t index) {
        const auto number = index < line.size() ? parse_integer(line[index]) : std::nullopt;
        return std::clamp<std::int64_t>(number.value_or(0), 0, largest_count);
    }

    [[nodiscard]] bool is_counting() const { return operation_ < ras_operations.size(); }

    /// "#0-0 (27a079b828ff1a75) MISMATCH", whose first number is that of a row in the table of sizes.
    void begin_block(const std::vector<std::string>& line) {
        current_ = &communicators_["0x" + truncated(line[1].substr(1, line[1].find(')') - 1), longest_hash - 2)];
        current_->size = sizes_[line[0].substr(1, line[0].find('-') - 1)];
        lists_the_silent_ = line[2] == "INCOMPLETE";
        operation_ = ras_operations.size();
    }

    /// "Rank 2 [has launched up to operation 6649] -- GPU 2 managed by process 483074 on node 172.16.64.210".
    void read_rank(const std::vector<std::string>& line) {
        if (!lists_the_silent_ && !is_counting()) return;
        NamedRank& rank = current_->named[number_at(line, 1)];
        rank.process = ras_process(line.back(), number_at(line, line.size() - 4));
        rank.answered = !lists_the_silent_;
        if (lists_the_silent_) return;
        const std::int64_t count = line[2] == "has" ? number_at(line, 7) : count_;
        rank.counts[operation_] = count;
        current_->unnamed_counts.at(operation_).erase(count);
    }

    /// By row of the table.
    std::map<std::string, int> sizes_;
    std::map<std::string, Told> communicators_;
    Told* current_ = nullptr;
    bool lists_the_silent_ = false;
    /// What the ranks that are being listed have launched, and how many.
    std::size_t operation_ = ras_operations.size();
    std::int64_t count_ = 0;
};

}  // namespace

std::optional<RasReport> parse_ras_json(std::string_view text) {
    const auto begins_value = [](char byte) { return byte == '[' || byte == '{' || byte == ','; };
    if (text.size() > largest_ras_report || std::ranges::count_if(text, begins_value) > most_json_values)
        return std::nullopt;
    try {
        const nlohmann::json document = nlohmann::json::parse(with_all_commas(text));
        RasReport report;
        for (const nlohmann::json& given : document.at("communicators")) {
            std::optional<RasCommunicator> communicator = read_json_communicator(given);
            if (communicator && communicator->size > 0 && std::ssize(communicator->members) == communicator->size)
                report.push_back(std::move(*communicator));
        }
        return report;
    } catch (const nlohmann::json::exception&) {
        return std::nullopt;
    }
}

std::optional<RasReport> parse_ras_text(std::string_view text) {
    if (text.size() > largest_ras_report || !contains(text, "\nWarnings\n")) return std::nullopt;
    constexpr std::size_t longest_line = 300;
    RasTextReader reader;
    for (std::size_t start = 0; start < text.size();) {
        const std::size_t end = std::min(text.find('\n', start), text.size());
        reader.read(words(text.substr(start, std::min(end - start, longest_line))));
        start = end + 1;
    }
    return reader.finish();
}

}  // namespace dlaunch
