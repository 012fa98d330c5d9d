#include "common/encoding.hpp"

#include <boost/endian/conversion.hpp>
#include <boost/nowide/utf/convert.hpp>
#include <cstring>

namespace dlaunch {
namespace {

/// Decodes UTF-16. iconv needs converter modules that slim container images leave out.
std::string from_utf16(std::string_view bytes, boost::endian::order order) {
    std::u16string units(bytes.size() / 2, u'\0');
    std::memcpy(units.data(), bytes.data(), units.size() * 2);
    for (char16_t& unit : units) boost::endian::conditional_reverse_inplace(unit, order, boost::endian::order::native);
    return boost::nowide::utf::convert_string<char>(units.data(), units.data() + units.size());
}

}  // namespace

std::string to_utf8(std::string bytes) {
    using enum boost::endian::order;
    if (bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == '\0')) return from_utf16(bytes, little);
    if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return from_utf16(bytes, big);
    return bytes;
}

}  // namespace dlaunch
