#pragma once

// The parts of TOML's grammar that CLI11 reads wrongly and in silence: it cuts a string at #, keeps escapes, splits at
// blanks, and takes any line for a switch.

#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// A part of a key, or a value.
struct TomlWord {
    /// Without quotes and escapes.
    std::string text;
    int line = 0;
    bool is_boolean = false;
};

/// A TOML document in a form that every version of CLI11 reads alike.
struct PlainToml {
    /// One table or key on each line. In place of each word it has that word's position in `words`.
    std::string text;
    std::vector<TomlWord> words;
};

/// CLI11 shows neither an empty table nor that a value was an array. So `text` gives each table a key of this name, and
/// each array this first item.
inline constexpr std::string_view toml_table_mark = "table";
inline constexpr std::string_view toml_array_mark = "array";

/// The pass in front of CLI11. Throws a Failure that names `file` and the line.
[[nodiscard]] PlainToml spell_out_toml(std::string_view text, std::string_view file);

}  // namespace dlaunch
