#include "launcher/hosts/text_file.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

/// Room for a PBS nodefile of the largest job, which has a line for each core.
constexpr std::size_t most_bytes = 32U << 20U;
constexpr std::size_t most_lines = 2U << 20U;

void append_utf8(std::string& text, char32_t code) {
    const unsigned extra = (code >= 0x80 ? 1U : 0U) + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
    text += static_cast<char>(extra == 0 ? code : (0xff80U >> extra) | (code >> (6 * extra)));
    for (unsigned rest = extra; rest > 0; --rest)
        text += static_cast<char>(0x80U | ((code >> (6 * (rest - 1))) & 0x3fU));
}

/// iconv would need glibc's converter modules, which slim container images leave out.
std::string from_utf16(std::string_view bytes, bool big_endian) {
    const auto unit = [&](std::size_t at) -> char32_t {
        const char32_t first = static_cast<unsigned char>(bytes[at]);
        const char32_t second = static_cast<unsigned char>(bytes[at + 1]);
        return big_endian ? (first << 8U) | second : (second << 8U) | first;
    };
    std::string text;
    for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
        char32_t code = unit(at);
        if (code >= 0xd800 && code < 0xdc00 && at + 3 < bytes.size()) {
            at += 2;
            code = 0x10000 + ((code & 0x3ffU) << 10U) + (unit(at) & 0x3ffU);
        }
        append_utf8(text, code);
    }
    return text;
}

std::string to_utf8(std::string bytes) {
    // Without a mark, the zero half of an ASCII first character gives UTF-16 away.
    if (bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == '\0')) return from_utf16(bytes, false);
    if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return from_utf16(bytes, true);
    return bytes;
}

}  // namespace

std::vector<std::string> read_lines(const std::filesystem::path& path, std::string_view what) {
    const std::string name = fmt::format("the {} {} on {}", what, quote(path.string()), this_host());
    auto bytes = read_file(path, most_bytes + 1);
    if (!bytes) {
        const int cause = errno;
        reject_input("cannot read {}: {}; check the path", name, error_text(cause));
    }
    if (bytes->size() > most_bytes) reject_input("{} is larger than {} MiB; check the path", name, most_bytes >> 20U);
    const std::string text = to_utf8(std::move(*bytes));
    if (text.find('\0') != std::string::npos) reject_input("{} is not a text file; save it as UTF-8", name);

    std::vector<std::string> lines;
    for (std::string_view rest = text; !rest.empty();) {
        // Files that were joined with cat have a mark on later lines too.
        if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
        lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n")));
        rest.remove_prefix(lines.back().size());
        rest.remove_prefix(std::min<std::size_t>(rest.starts_with("\r\n") ? 2 : 1, rest.size()));
        if (lines.size() > most_lines) reject_input("{} has more than {} lines; check the path", name, most_lines);
    }
    return lines;
}

}  // namespace dlaunch
