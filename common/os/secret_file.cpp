#include "common/os/secret_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/encoding.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view named_key_mark = "dlaunch-key";

bool is_ascii_text(std::string_view text) {
    return std::ranges::all_of(
        text, [](char letter) { return (letter >= ' ' && letter <= '~') || trim({&letter, 1}).empty(); });
}

/// What an editor or a mail program seems to have done to a key. Empty if nothing, or if the key is random bytes.
std::string_view find_alteration(const std::string& secret) {
    std::string text = to_utf8(secret);
    const bool is_wide = text != secret;
    const bool has_mark = text.starts_with(byte_order_mark);
    if (has_mark) text.erase(0, byte_order_mark.size());
    if (!is_ascii_text(text)) return {};
    if (is_wide) return "is in UTF-16";
    if (has_mark) return "begins with a byte-order mark";
    if (text.find_first_of("\r\n") == std::string::npos) return {};
    if (text.starts_with('#') || contains(text, "\n#")) return "has # lines";
    return contains(text, named_key_mark) ? "is wrapped over several lines" : "";
}

}  // namespace

std::string make_named_secret(const std::string& name) {
    return fmt::format("{} {} {} {}", named_key_mark, name, random_hex(4), random_hex(32));
}

bool is_valid_key_name(std::string_view name) {
    constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    return !name.empty() && name.size() <= 32 && name.find_first_not_of(letters) == std::string_view::npos &&
           name.front() != '.' && name.front() != '-';
}

std::string name_in_secret(std::string_view secret) {
    const std::vector<std::string> parts = words(secret);
    const bool named =
        parts.size() == 4 && parts[0] == named_key_mark && is_valid_key_name(parts[1]) && is_valid_key_name(parts[2]);
    return named ? parts[1] : "";
}

std::string identity_of_secret(std::string_view secret) {
    const std::string name = name_in_secret(secret);
    return name.empty() ? "dlaunch" : fmt::format("{}/{}", name, words(secret)[2]);
}

std::string advise_on_secret(const std::string& secret, std::string_view file) {
    const std::string_view alteration = find_alteration(secret);
    if (alteration.empty()) return {};
    return fmt::format(". {} on {} {}, which makes it another key; save the key alone, on one line of plain ASCII",
                       file, this_host(), alteration);
}

std::filesystem::path default_secret_file(const Environment& environment) {
    if (const auto folder = lookup(environment, "XDG_CONFIG_HOME"))
        return std::filesystem::path{*folder} / "dlaunch/key";
    const auto home = lookup(environment, "HOME");
    return home ? std::filesystem::path{*home} / ".config/dlaunch/key" : std::filesystem::path{};
}

std::string find_daemon_secret(const std::filesystem::path& chosen, const Environment& environment) {
    const std::filesystem::path path = chosen.empty() ? default_secret_file(environment) : chosen;
    return chosen == "none" || (chosen.empty() && ::access(path.c_str(), F_OK) != 0) ? "" : read_secret_file(path);
}

std::string read_secret_file(const std::filesystem::path& path) {
    constexpr std::size_t shortest = 16;
    constexpr std::size_t longest = 4096;
    const std::string name = fmt::format("the secret file {} on {}", quote(path.native()), this_host());
    const std::string recipe = "make one with `dlaunchctl keygen NAME --output FILE`";

    const UniqueFd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    struct stat status{};
    const auto content = file && ::fstat(file.get(), &status) == 0 ? read_all(file.get(), longest + 1) : std::nullopt;
    if (!content && errno == EACCES) {
        reject_input(
            "cannot read {0}: {1}; `chown {2}` it, since user {2} is who reads it, and check its folder's mode", name,
            error_text(errno), ::geteuid());
    }
    if (!content) reject_input("cannot read {}: {}; {}", name, error_text(errno), recipe);
    if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) reject_input("{} is open to other users; chmod 600 it", name);

    // Editors add and drop final newlines.
    const std::string_view secret = trim(*content);
    if (secret.size() < shortest || content->size() > longest) {
        reject_input("{} must hold {} to {} bytes; {}", name, shortest, longest, recipe);
    }
    return std::string{secret};
}

}  // namespace dlaunch
