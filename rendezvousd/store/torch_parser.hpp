#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// The opcodes of PyTorch 2.3 and later. Older clients' numbers are translated to these.
enum class TorchOp : std::uint8_t {
    validate,
    set,
    compare_set,
    get,
    add,
    check,
    wait,
    count_keys,
    delete_key,
    append,
    multi_get,
    multi_set,
    cancel_wait,
    ping,
    queue_push,
    queue_pop,
    queue_length,
    list_keys,
    barrier,
};

struct TorchRequest {
    TorchOp op = TorchOp::validate;
    /// Keys and values in the order of the wire.
    std::vector<std::string> strings;
    std::int64_t number = 0;
};

/// Cuts the byte stream of a TCPStore client into requests, however it was split on the way.
class TorchParser {
public:
    /// Removes whole fields from the front of `bytes`. Returns nothing when it needs more, or after an error.
    [[nodiscard]] std::optional<TorchRequest> next(std::string_view& bytes);

    /// Has `next` give this request again. It must be the latest, and one without a number.
    void put_back(TorchRequest request);

    /// The memory of the unfinished request.
    [[nodiscard]] std::size_t held_bytes() const {
        return request_bytes_ + (request_.strings.size() * string_overhead);
    }
    /// What that is known to come to, and the most that it can come to. `rest` is what `next` has left.
    struct Outlook {
        std::size_t least_bytes = 0;
        std::size_t most_bytes = 0;
    };
    [[nodiscard]] Outlook outlook(std::string_view rest) const;

    /// Not empty once the stream has proved unusable.
    [[nodiscard]] const std::string& error() const { return error_; }

    /// The client is PyTorch 2.1 or older.
    [[nodiscard]] bool is_old_client() const { return dialect_ == Dialect::old || dialect_ == Dialect::v2_1; }

    /// Whether a connection that starts with this byte may be PyTorch's.
    [[nodiscard]] static bool may_start_with(unsigned char byte) { return byte <= 11; }

private:
    enum class Dialect { unknown, current, old, v2_1 };
    static constexpr std::size_t string_overhead = 64;

    bool read_opcode(std::string_view& bytes);
    std::optional<TorchOp> translate_old(unsigned char opcode);
    bool read_count(std::string_view& bytes);
    bool read_string(std::string_view& bytes);

    Dialect dialect_ = Dialect::unknown;
    enum class Part { opcode, count, fields } next_part_ = Part::opcode;
    TorchRequest request_;
    std::uint32_t strings_wanted_ = 0;
    std::uint32_t request_bytes_ = 0;
    std::string error_;
};

}  // namespace dlaunch
