#pragma once

// Heavy: for source files that write JSON.

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

namespace dlaunch {

using Json = nlohmann::ordered_json;

[[nodiscard]] inline Json or_null(std::string_view text) { return text.empty() ? Json{} : Json(text); }

template <class Value>
[[nodiscard]] Json or_null(const std::optional<Value>& value) {
    return value ? Json(*value) : Json{};
}

/// In ASCII, so that others' text is safe on a terminal too.
[[nodiscard]] inline std::string as_document(const Json& json) {
    return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace dlaunch
