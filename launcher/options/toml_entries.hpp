#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/toml_grammar.hpp"

namespace dlaunch {

/// A key with its value, or the start of a table.
struct TomlEntry {
    enum class Shape { table, single, array };
    Shape shape = Shape::single;
    /// The tables that it is in, and last its own name. Never empty.
    std::vector<TomlWord> key;
    std::vector<TomlWord> values;
};

/// Reads TOML through CLI11. Entries come in the text's order, repeated ones too. Throws a Failure that names `file`.
[[nodiscard]] std::vector<TomlEntry> read_toml(std::string_view text, std::string_view file);

}  // namespace dlaunch
