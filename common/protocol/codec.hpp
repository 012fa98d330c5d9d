#pragma once

// The encoding of messages, as docs/protocol.md states it. Include this only in the one source file of
// each message set: it is heavy.

#include <boost/pfr/core.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "common/protocol/frame.hpp"
#include "common/time.hpp"

namespace dlaunch::codec {

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

template <class T>
concept Record = std::is_aggregate_v<T>;

class Writer {
public:
    std::string bytes;

    template <Scalar T>
    void put(T value) {
        const auto number = static_cast<std::int64_t>(value);
        // Zigzag, then seven bits to a byte.
        std::uint64_t rest = (static_cast<std::uint64_t>(number) << 1U) ^ (number < 0 ? UINT64_MAX : 0);
        for (; rest >= 0x80; rest >>= 7U) bytes += static_cast<char>(rest | 0x80U);
        bytes += static_cast<char>(rest);
    }

    void put(Duration duration) { put(duration.count()); }

    void put(const std::string& text) {
        put(text.size());
        bytes += text;
    }

    template <class T>
    void put(const std::optional<T>& maybe) {
        put(maybe.has_value());
        if (maybe) put(*maybe);
    }

    template <class T>
    void put(const std::vector<T>& items) {
        put(items.size());
        for (const T& item : items) put(item);
    }

    template <Record T>
    void put(const T& record) {
        Writer inner;
        inner.put_fields(record);
        put(inner.bytes);
    }

    template <Record T>
    void put_fields(const T& record) {
        boost::pfr::for_each_field(record, [&](const auto& field) { this->put(field); });
    }
};

/// Every method returns false on malformed input.
class Reader {
public:
    /// `items_left` caps the list items of a whole message, each of which costs more in memory than on the wire.
    Reader(std::string_view bytes, std::size_t& items_left) : rest_{bytes}, items_left_{items_left} {}

    template <Scalar T>
    bool get(T& value) {
        std::uint64_t raw = 0;
        for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
            const auto byte = static_cast<unsigned char>(rest_.front());
            rest_.remove_prefix(1);
            raw |= std::uint64_t{byte & 0x7fU} << shift;
            if (byte >= 0x80) continue;
            const auto number = static_cast<std::int64_t>((raw >> 1U) ^ ((raw & 1U) != 0 ? UINT64_MAX : 0));
            value = static_cast<T>(number);
            return static_cast<std::int64_t>(value) == number;
        }
        return false;
    }

    bool get(Duration& duration) {
        Duration::rep count = 0;
        if (!get(count) || count < 0 || count > 2 * longest_duration.count()) return false;
        duration = Duration{count};
        return true;
    }

    bool get(std::string& text) {
        const auto bytes = take_bytes();
        if (bytes) text = *bytes;
        return bytes.has_value();
    }

    template <class T>
    bool get(std::optional<T>& maybe) {
        bool present = false;
        maybe.reset();  // Its default may be a value.
        return get(present) && (!present || get(maybe.emplace()));
    }

    template <class T>
    bool get(std::vector<T>& items) {
        std::size_t count = 0;
        if (!get(count) || count > items_left_ || count > rest_.size()) return false;
        items_left_ -= count;
        items.resize(count);
        for (T& item : items) {
            if (!get(item)) return false;
        }
        return true;
    }

    template <Record T>
    bool get(T& record) {
        const auto bytes = take_bytes();
        return bytes && Reader{*bytes, items_left_}.get_fields(record);
    }

    /// Missing last fields keep their defaults and unknown ones are skipped, so a record can grow at its end.
    template <Record T>
    bool get_fields(T& record) {
        bool good = true;
        boost::pfr::for_each_field(record, [&](auto& field) { good = good && (rest_.empty() || this->get(field)); });
        return good;
    }

private:
    std::optional<std::string_view> take_bytes() {
        std::size_t length = 0;
        if (!get(length) || length > rest_.size()) return std::nullopt;
        const std::string_view bytes = rest_.substr(0, length);
        rest_.remove_prefix(length);
        return bytes;
    }

    std::string_view rest_;
    std::size_t& items_left_;
};

/// The memory that a decoded value holds beyond its own size.
template <class T>
std::size_t heap_bytes(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
        return value.size();
    } else if constexpr (Record<T>) {
        std::size_t bytes = 0;
        boost::pfr::for_each_field(value, [&](const auto& field) { bytes += codec::heap_bytes(field); });
        return bytes;
    } else if constexpr (requires { value.has_value(); }) {
        return value ? heap_bytes(*value) : 0;
    } else if constexpr (requires { value.begin(); }) {
        std::size_t bytes = 0;
        for (const auto& item : value) bytes += sizeof(item) + heap_bytes(item);
        return bytes;
    } else {
        return 0;
    }
}

/// A reader skips a message that it does not know if its type is below this, and else gives up the link.
inline constexpr std::size_t first_required_type = 64;

/// A message that an older reader must not skip. It says so with `static constexpr bool required = true;`.
template <class Message>
concept Required = Message::required;

/// A message's type: its position in the variant, counted from first_required_type if it is required.
template <class Message>
constexpr std::size_t type_of(std::size_t position) {
    return Required<Message> ? first_required_type + position : position;
}

/// A whole frame.
template <class Variant>
std::string encode(const Variant& message) {
    static_assert(std::variant_size_v<Variant> <= first_required_type);
    Writer writer{std::string(frame_header_bytes, '\0')};
    const auto put = [&]<class Message>(const Message& record) {
        writer.put(type_of<Message>(message.index()));
        writer.put_fields(record);
    };
    std::visit(put, message);
    seal_frame(writer.bytes);
    return std::move(writer.bytes);
}

template <class Variant, std::size_t Index = 0>
std::optional<Variant> decode_as(std::size_t type, Reader& reader) {
    if constexpr (Index == std::variant_size_v<Variant>) {
        return std::nullopt;
    } else {
        using Message = std::variant_alternative_t<Index, Variant>;
        if (type != type_of<Message>(Index)) return decode_as<Variant, Index + 1>(type, reader);
        Message record{};
        if (!reader.get_fields(record)) return std::nullopt;
        return Variant{std::in_place_index<Index>, std::move(record)};
    }
}

/// The most items that the lists of one message may have together.
inline constexpr std::size_t most_message_items = 1U << 19U;

/// Takes a frame's body.
template <class Variant>
std::optional<Variant> decode(std::string_view body, std::size_t items_left = most_message_items) {
    Reader reader{body, items_left};
    std::size_t type = 0;
    return reader.get(type) ? decode_as<Variant>(type, reader) : std::nullopt;
}

/// Whether a frame's body is an optional message that a later release added to the set.
template <class Variant>
bool is_skippable(std::string_view body) {
    std::size_t no_items = 0;
    std::size_t type = 0;
    return Reader{body, no_items}.get(type) && type >= std::variant_size_v<Variant> && type < first_required_type;
}

}  // namespace dlaunch::codec
