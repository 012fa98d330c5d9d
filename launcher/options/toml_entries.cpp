#include "launcher/options/toml_entries.hpp"

#include <CLI/CLI.hpp>
#include <sstream>

namespace dlaunch {

std::vector<TomlEntry> read_toml(std::string_view text, std::string_view file) {
    const PlainToml plain = spell_out_toml(text, file);
    const auto word = [&](const std::string& position) { return plain.words.at(std::stoul(position)); };
    std::istringstream input{plain.text};
    std::vector<TomlEntry> entries;
    for (const CLI::ConfigItem& item : CLI::ConfigTOML{}.from_config(input)) {
        if (item.name == "++" || item.name == "--") continue;  // CLI11's marks around a table.
        TomlEntry& entry = entries.emplace_back();
        for (const std::string& table : item.parents) entry.key.push_back(word(table));
        if (item.name == toml_table_mark) {
            entry.shape = TomlEntry::Shape::table;
            continue;
        }
        entry.key.push_back(word(item.name));
        for (const std::string& value : item.inputs) {
            if (value == toml_array_mark) {
                entry.shape = TomlEntry::Shape::array;
            } else {
                entry.values.push_back(word(value));
            }
        }
    }
    return entries;
}

}  // namespace dlaunch
