#include "launcher/hosts/text_file.hpp"

#include <algorithm>

#include "common/encoding.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

/// The limits on a file, with room for a PBS nodefile of the largest job, which has a line for each core.
constexpr std::size_t most_bytes = 32U << 20U;
constexpr std::size_t most_lines = 2U << 20U;

}  // namespace

std::string read_text(const std::filesystem::path& path, std::string_view what, std::string_view advice) {
    const std::string name = fmt::format("the {} {} on {}", what, quote(path.string()), this_host());
    auto bytes = read_file(path, most_bytes + 1);
    if (!bytes) {
        const int cause = errno;
        reject_input("cannot read {}: {}; {}", name, error_text(cause), advice);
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
    if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(std::min<std::size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    return line;
}

}  // namespace dlaunch
