#include "rendezvousd/store/torch_parser.hpp"

#include <algorithm>
#include <utility>

#include "common/protocol/store_messages.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::uint32_t magic = 0x3C85F7CE;

/// A request is [a count] strings [a number]. With a count, the strings repeat that often.
struct Layout {
    bool counted = false;
    std::size_t strings = 0;  ///< The first is a key, the others values.
    std::size_t number_bytes = 0;
};

Layout layout_of(TorchOp op) {
    using enum TorchOp;
    switch (op) {
        case validate:
        case ping:
            return {.number_bytes = 4};
        case get:
        case delete_key:
        case queue_pop:
        case queue_length:
            return {.strings = 1};
        case set:
        case append:
        case queue_push:
            return {.strings = 2};
        case compare_set:
            return {.strings = 3};
        case add:
        case barrier:
            return {.strings = 1, .number_bytes = 8};
        case check:
        case wait:
        case multi_get:
            return {.counted = true, .strings = 1};
        case multi_set:
            return {.counted = true, .strings = 2};
        case count_keys:
        case cancel_wait:
        case list_keys:
            break;
    }
    return {};
}

/// PyTorch sends integers in the host's byte order.
template <class Number>
std::optional<Number> peek(std::string_view bytes) {
    if (bytes.size() < sizeof(Number)) return std::nullopt;
    Number number{};
    bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
}

}  // namespace

std::optional<TorchRequest> TorchParser::next(std::string_view& bytes) {
    if (!error_.empty() || (next_part_ == Part::opcode && !read_opcode(bytes))) return std::nullopt;
    if (next_part_ == Part::count && !read_count(bytes)) return std::nullopt;
    while (request_.strings.size() < strings_wanted_) {
        if (!read_string(bytes)) return std::nullopt;
    }

    const std::size_t number_bytes = layout_of(request_.op).number_bytes;
    if (bytes.size() < number_bytes) return std::nullopt;
    if (number_bytes == 4) request_.number = peek<std::uint32_t>(bytes).value_or(0);
    if (number_bytes == 8) request_.number = peek<std::int64_t>(bytes).value_or(0);
    bytes.remove_prefix(number_bytes);

    next_part_ = Part::opcode;
    request_bytes_ = 0;
    return std::exchange(request_, {});
}

void TorchParser::put_back(TorchRequest request) {
    request_ = std::move(request);
    strings_wanted_ = static_cast<std::uint32_t>(request_.strings.size());
    for (const std::string& text : request_.strings) request_bytes_ += static_cast<std::uint32_t>(text.size());
    next_part_ = Part::fields;
}

TorchParser::Outlook TorchParser::outlook(std::string_view rest) const {
    if (next_part_ != Part::fields || request_.strings.size() == strings_wanted_) return {};
    const std::size_t longest = layout_of(request_.op).strings == 1 ? store_limit::key_bytes : store_limit::value_bytes;
    const auto next_length = peek<std::uint64_t>(rest);
    const std::size_t later_strings = strings_wanted_ - request_.strings.size() - 1;
    const std::size_t most_text = request_bytes_ + next_length.value_or(longest) + (later_strings * longest);
    return {held_bytes() + next_length.value_or(0),
            std::min(most_text, store_limit::message_bytes) + (strings_wanted_ * string_overhead)};
}

bool TorchParser::read_opcode(std::string_view& bytes) {
    if (bytes.empty()) return false;
    const auto opcode = static_cast<unsigned char>(bytes.front());
    if (dialect_ == Dialect::unknown) {
        // Opcode 0 was SET before it was VALIDATE, but no key is as long as the magic number.
        const auto following = peek<std::uint32_t>(bytes.substr(1));
        if (opcode == 0 && !following) return false;
        dialect_ = opcode == 0 && following == magic ? Dialect::current : Dialect::old;
    }

    std::optional<TorchOp> op;
    if (is_old_client()) {
        op = translate_old(opcode);
    } else if (opcode <= static_cast<unsigned char>(TorchOp::barrier)) {
        op = TorchOp{opcode};
    }
    if (!op) {
        if (error_.empty()) {
            error_ = fmt::format(
                "it sent the unknown opcode {}; if it is a newer PyTorch, run the job with --store rank0", int{opcode});
        }
        return false;
    }
    bytes.remove_prefix(1);
    request_ = TorchRequest{*op};
    next_part_ = Part::count;
    return true;
}

std::optional<TorchOp> TorchParser::translate_old(unsigned char opcode) {
    if (opcode > 11) return std::nullopt;
    if (opcode >= 9) dialect_ = Dialect::v2_1;
    if ((opcode == 7 || opcode == 8) && dialect_ != Dialect::v2_1) {
        error_ = fmt::format(
            "opcode {} means one thing to PyTorch 1.13 and 2.0 and another to 2.1 (delete_key, append or watch_key); "
            "run the job with --store rank0",
            int{opcode});
        return std::nullopt;
    }
    return static_cast<TorchOp>(opcode + 1);  // VALIDATE later took 0 and moved the rest up.
}

bool TorchParser::read_count(std::string_view& bytes) {
    const Layout layout = layout_of(request_.op);
    std::uint64_t repeats = 1;
    if (layout.counted) {
        const auto count = peek<std::uint64_t>(bytes);
        if (!count) return false;
        if (*count > store_limit::keys_per_request) {
            error_ =
                fmt::format("it named {} keys in one request; the limit is {}", *count, store_limit::keys_per_request);
            return false;
        }
        bytes.remove_prefix(sizeof *count);
        repeats = *count;
    }
    strings_wanted_ = static_cast<std::uint32_t>(repeats * layout.strings);
    request_.strings.reserve(layout.strings);
    next_part_ = Part::fields;
    return true;
}

bool TorchParser::read_string(std::string_view& bytes) {
    const auto length = peek<std::uint64_t>(bytes);
    if (!length) return false;
    const bool is_key = request_.strings.size() % std::max<std::size_t>(layout_of(request_.op).strings, 1) == 0;
    const std::size_t limit = is_key ? store_limit::key_bytes : store_limit::value_bytes;
    if (*length > limit) {
        error_ = fmt::format("it sent a {} of {} bytes; the limit is {}", is_key ? "key" : "value", *length, limit);
        return false;
    }
    if (request_bytes_ + *length > store_limit::message_bytes) {
        error_ = fmt::format("it sent a request of over {} bytes", store_limit::message_bytes);
        return false;
    }
    if (bytes.size() - sizeof *length < *length) return false;

    request_.strings.emplace_back(bytes.substr(sizeof *length, *length));
    request_bytes_ += static_cast<std::uint32_t>(*length);
    bytes.remove_prefix(sizeof *length + *length);
    return true;
}

}  // namespace dlaunch
