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

std::string read_text(const std::filesystem::path& path, std::string_view what) {
    const std::string name = fmt::format("the {} {} on {}", what, quote(path.string()), this_host());
    auto bytes = read_file(path, most_bytes + 1);
    if (!bytes) {
        const int cause = errno;
        reject_input("cannot read {}: {}; check the path", name, error_text(cause));
    }
    if (bytes->size() > most_bytes) reject_input("{} is larger than {} MiB; check the path", name, most_bytes >> 20U);
    std::string text = to_utf8(std::move(*bytes));
    if (text.find('\0') != std::string::npos) reject_input("{} is not a text file; save it as UTF-8", name);

    std::size_t lines = 0;
    for (std::string_view rest = text; !rest.empty(); static_cast<void>(take_line(rest))) {
        if (++lines > most_lines) reject_input("{} has more than {} lines; check the path", name, most_lines);
    }
    return text;
}

std::string_view take_line(std::string_view& text) {
    // Files that were joined with cat have a mark on later lines too.
    if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(std::min<std::size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    return line;
}

}  // namespace dlaunch
