#include "launcher/options/shell_words.hpp"

#include <optional>
#include <utility>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

class WordSplitter {
public:
    explicit WordSplitter(const Setting& setting) : setting_{setting}, rest_{setting.value} {}

    ShellWords split() && {
        while (!rest_.empty()) read_unquoted(take());
        end_word();
        return std::move(result_);
    }

private:
    static bool is_among(char letter, std::string_view letters) {
        return letters.find(letter) != std::string_view::npos;
    }

    char take() { return std::exchange(rest_, rest_.substr(1)).front(); }

    std::string& word() { return word_ ? *word_ : word_.emplace(); }

    void end_word() {
        if (word_) result_.words.push_back(std::move(*word_));
        word_.reset();
    }

    void read_unquoted(char letter) {
        if (is_among(letter, " \t\r\n")) {
            end_word();
        } else if (letter == '\'' || letter == '"') {
            read_quoted(letter);
        } else if (letter == '\\' && !rest_.empty()) {
            read_escaped();
        } else if (letter == '~' && !word_ && (rest_.empty() || is_among(rest_.front(), "/ "))) {
            word() = "%{HOME}";
        } else {
            add(letter, "$`|&;<>");
        }
    }

    void read_quoted(char mark) {
        word();  // Even if it stays empty.
        while (!rest_.starts_with(mark)) {
            if (rest_.empty()) reject_input("{} has a {} that is never closed", setting_.origin, mark);
            const char letter = take();
            if (mark == '"' && letter == '\\' && !rest_.empty() && is_among(rest_.front(), "$`\"\\\n")) {
                read_escaped();
            } else {
                add(letter, mark == '"' ? "$`" : "");
            }
        }
        take();
    }

    /// A backslash before a line's end only joins the lines.
    void read_escaped() {
        if (const char letter = take(); letter != '\n') word() += letter;
    }

    void add(char letter, std::string_view syntax) {
        const bool is_torchrun_macro = letter == '$' && rest_.starts_with("{local_rank}");
        if (is_among(letter, syntax) && !is_torchrun_macro && result_.shell_syntax.empty())
            result_.shell_syntax = letter;
        word() += letter;
    }

    const Setting& setting_;
    std::string_view rest_;
    std::optional<std::string> word_;
    ShellWords result_;
};

}  // namespace

ShellWords split_shell_words(const Setting& setting) { return WordSplitter{setting}.split(); }

}  // namespace dlaunch
