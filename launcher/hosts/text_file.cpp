#include "launcher/hosts/text_file.hpp"

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <boost/nowide/utf/convert.hpp>
#include <cstring>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

/// The limits on a file, with room for a PBS nodefile of the largest job, which has a line for each core.
constexpr std::size_t most_bytes = 32U << 20U;
constexpr std::size_t most_lines = 2U << 20U;

/// Decodes UTF-16. iconv needs converter modules that slim container images leave out.
std::string from_utf16(std::string_view bytes, boost::endian::order order) {
    std::u16string units(bytes.size() / 2, u'\0');
    std::memcpy(units.data(), bytes.data(), units.size() * 2);
    for (char16_t& unit : units) boost::endian::conditional_reverse_inplace(unit, order, boost::endian::order::native);
    return boost::nowide::utf::convert_string<char>(units.data(), units.data() + units.size());
}

/// UTF-16 begins with a byte-order mark, or with the zero half of an ASCII character. Other bytes pass as they are.
std::string to_utf8(std::string bytes) {
    using enum boost::endian::order;
    if (bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == '\0')) return from_utf16(bytes, little);
    if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return from_utf16(bytes, big);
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
