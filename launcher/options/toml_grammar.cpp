#include "launcher/options/toml_grammar.hpp"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
#include <charconv>
#include <iterator>
#include <utility>

#include "common/failure.hpp"
#include "launcher/hosts/text_file.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view bare_key_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
constexpr int deepest_key = 8;

/// Removes digits from the front, with single underscores between them. Returns whether there were any.
bool take_toml_digits(std::string_view& text) {
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789_"));
    text.remove_prefix(digits.size());
    return !digits.empty() && !digits.starts_with('_') && !digits.ends_with('_') && !contains(digits, "__");
}

bool take_toml_letter(std::string_view& text, std::string_view letters) {
    const bool found = !text.empty() && contains(letters, text.substr(0, 1));
    if (found) text.remove_prefix(1);
    return found;
}

bool is_decimal_number(std::string_view text) {
    take_toml_letter(text, "+-");
    if (!take_toml_digits(text) || (take_toml_letter(text, ".") && !take_toml_digits(text))) return false;
    if (!take_toml_letter(text, "eE")) return text.empty();
    take_toml_letter(text, "+-");
    return take_toml_digits(text) && text.empty();
}

/// What is wrong with text that looks right.
std::string_view explain_lookalike(std::string_view text) {
    for (const std::string_view mark : {"\u201c", "\u201d", "\u201e", "\u2018", "\u2019"}) {
        if (contains(text, mark)) return "; it has typographic quotes, so type them again";
    }
    for (const std::string_view dash : {"\u2010", "\u2011", "\u2013", "\u2014", "\u2212"}) {
        if (contains(text, dash)) return "; it has a typographic dash, so type that again";
    }
    if (contains(text, "\u00a0") || contains(text, "\u200b"))
        return "; it has an invisible character, so type it again";
    return text.starts_with(';') || text.starts_with("//") ? "; a comment begins with #" : "";
}

class TomlPass {
public:
    TomlPass(std::string_view text, std::string_view file) : rest_{text}, file_{file} {}

    PlainToml run() && {
        for (skip_to_word(); !rest_.empty(); skip_to_word()) {
            if (take("[")) {
                read_header();
            } else {
                read_pair("", 0);
            }
            skip_blanks();
            if (!rest_.empty() && !at("\n#")) expected("the end of the line");
        }
        return std::move(result_);
    }

private:
    [[noreturn]] void fail(int line, std::string_view what) const { reject_input("{}:{}: {}", file_, line, what); }

    [[noreturn]] void expected(std::string_view what) const {
        const std::string_view found = rest_.substr(0, rest_.find('\n'));
        fail(line_, fmt::format("expected {}, not {}{}", what, found.empty() ? "the end of the line" : quote(found),
                                explain_lookalike(found)));
    }

    [[nodiscard]] bool at(std::string_view letters) const {
        return !rest_.empty() && contains(letters, rest_.substr(0, 1));
    }

    std::string_view advance(std::size_t count) {
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        line_ += static_cast<int>(std::ranges::count(taken, '\n'));
        return taken;
    }

    bool take(std::string_view text) { return rest_.starts_with(text) && !advance(text.size()).empty(); }

    void skip_blanks() { advance(rest_.find_first_not_of(" \t")); }

    /// Skips blanks, line ends and comments.
    void skip_to_word() {
        while (at(" \t\n#")) advance(at("#") ? rest_.find('\n') : 1);
    }

    std::string keep(TomlWord word) {
        result_.words.push_back(std::move(word));
        return std::to_string(result_.words.size() - 1);
    }

    void read_header() {
        if (at("[")) fail(line_, "a job file has no [[arrays of tables]]; write [roles.NAME] for each role");
        int depth = 0;
        const std::string key = read_key(depth);
        if (!take("]")) expected("]");
        result_.text += fmt::format("[{}]\n{}=1\n", key, toml_table_mark);
    }

    std::string read_key(int& depth) {
        std::vector<std::string> parts;
        do {
            skip_blanks();
            if (++depth > deepest_key) fail(line_, "this key has more parts than any of a job file");
            if (!at(bare_key_letters) && !at("\"'")) expected("a key or a [table]");
            const int line = line_;
            parts.push_back(keep(
                {at("\"'") ? read_string() : std::string{advance(rest_.find_first_not_of(bare_key_letters))}, line}));
            skip_blanks();
        } while (take("."));
        return join(parts, ".");
    }

    // NOLINTBEGIN(misc-no-recursion): `deepest_key` bounds it.
    void read_pair(const std::string& table, int depth) {
        const std::string key = table + read_key(depth);
        if (!take("=")) expected(fmt::format("= and a value after {}", quote(result_.words.back().text)));
        skip_blanks();
        if (take("{")) {
            read_inline_table(key, depth);
        } else {
            const std::string value = take("[") ? read_array() : read_value();
            result_.text += fmt::format("{}={}\n", key, value);
        }
    }

    void read_inline_table(const std::string& key, int depth) {
        const int opened = line_;
        result_.text += fmt::format("{}.{}=1\n", key, toml_table_mark);
        while (has_item("{", "}", opened)) {
            read_pair(key + '.', depth);
            end_item("}", opened);
        }
    }
    // NOLINTEND(misc-no-recursion)

    std::string read_array() {
        const int opened = line_;
        std::string items{toml_array_mark};
        while (has_item("[", "]", opened)) {
            if (at("[{")) expected(fmt::format("a string, a number or the ] of the array from line {}", opened));
            items += ',' + read_value();
            end_item("]", opened);
        }
        return fmt::format("[{}]", items);
    }

    bool has_item(std::string_view start_mark, std::string_view end_mark, int opened) {
        skip_to_word();
        if (rest_.empty()) fail(opened, fmt::format("this {} is never closed", start_mark));
        return !take(end_mark);
    }

    void end_item(std::string_view end_mark, int opened) {
        skip_to_word();
        if (!take(",") && !rest_.empty() && !at(end_mark))
            expected(fmt::format("a comma, or the {} that closes line {}", end_mark, opened));
    }

    std::string read_value() {
        const int line = line_;
        if (at("\"'")) return keep({read_string(), line});
        std::string word{trim(rest_.substr(0, rest_.find_first_of(",]}#\n")))};
        if (word.empty()) expected("a value");
        const bool is_boolean = word == "true" || word == "false";
        if (!is_boolean && !is_decimal_number(word)) {
            const std::string_view lookalike = explain_lookalike(word);
            fail(line, fmt::format("{} is not a string, a decimal number, true or false{}", quote(word),
                                   lookalike.empty() ? "; put text in quotes" : lookalike));
        }
        advance(rest_.find(word) + word.size());
        std::erase(word, '_');
        return keep({word.substr(word.starts_with('+') ? 1 : 0), line, is_boolean});
    }

    std::string read_string() {
        const int opened = line_;
        const std::string triple(3, rest_.front());
        const std::string_view mark = advance(rest_.starts_with(triple) ? 3 : 1);
        const bool is_long = mark.size() > 1;
        if (is_long) take("\n");
        std::string text;
        // Quotes just before the closing three belong to the text.
        while ((is_long && rest_.starts_with(triple + mark.front())) || !take(mark)) {
            if (rest_.empty() || (!is_long && at("\n"))) fail(opened, fmt::format("this {} is never closed", mark));
            if (mark.front() == '"' && take("\\")) {
                read_escape(is_long, text);
            } else {
                text += advance(1);
            }
        }
        return text;
    }

    void read_escape(bool is_long, std::string& text) {
        constexpr std::string_view letters = "btnfre\"\\";
        constexpr std::string_view meanings = "\b\t\n\f\r\x1b\"\\";
        if (at(letters)) {
            text += meanings[letters.find(advance(1))];
        } else if (at("uU")) {
            read_code_point(text);
        } else if (is_long && at(" \t\n") && trim(rest_.substr(0, rest_.find('\n'))).empty()) {
            advance(rest_.find_first_not_of(" \t\n"));
        } else if (at("\n")) {
            fail(line_, R"(only a string in """ can go on in the next line)");
        } else {
            fail(line_, fmt::format(R"(\{} is not an escape; write \\ for a backslash, or use 'single quotes')",
                                    printable(rest_.substr(0, 1))));
        }
    }

    void read_code_point(std::string& text) {
        namespace utf = boost::nowide::utf;
        const std::size_t length = advance(1) == "u" ? 4 : 8;
        const std::string_view digits = rest_.substr(0, length);
        utf::code_point code = 0;
        const char* end = std::from_chars(digits.begin(), digits.end(), code, 16).ptr;
        if (digits.size() < length || end != digits.end() || code == 0 || !utf::is_valid_codepoint(code))
            expected(fmt::format("{} hexadecimal digits that name a character other than NUL", length));
        advance(length);
        utf::utf_traits<char>::encode(code, std::back_inserter(text));
    }

    std::string_view rest_;
    std::string_view file_;
    int line_ = 1;
    PlainToml result_;
};

}  // namespace

PlainToml spell_out_toml(std::string_view text, std::string_view file) {
    std::string lines;
    while (!text.empty()) lines.append(take_line(text)).push_back('\n');
    return TomlPass{lines, file}.run();
}

}  // namespace dlaunch
