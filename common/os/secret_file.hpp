#pragma once

// Secrets as users keep them.

#include <filesystem>
#include <string>
#include <string_view>

#include "common/os/environment.hpp"

namespace dlaunch {

/// A named key's secret is one line: "dlaunch-key NAME ID RANDOM".
[[nodiscard]] std::string make_named_secret(const std::string& name);

[[nodiscard]] bool is_valid_key_name(std::string_view name);

/// Empty for a secret of any other form.
[[nodiscard]] std::string name_in_secret(std::string_view secret);

/// What TLS calls it, in the clear: "NAME/ID", or "dlaunch" if it has no name.
[[nodiscard]] std::string identity_of_secret(std::string_view secret);

/// A sentence to append to an error, if the way in which `file` was saved seems to have changed its secret.
[[nodiscard]] std::string advise_on_secret(const std::string& secret, std::string_view file);

/// Where a user keeps the key for a standing daemon. Empty if there is no home folder.
[[nodiscard]] std::filesystem::path default_secret_file(const Environment& environment);

/// The secret in `chosen`; or, if that is empty, in the default file, if that exists. "none" chooses none.
[[nodiscard]] std::string find_daemon_secret(const std::filesystem::path& chosen, const Environment& environment);

/// Throws a Failure if the file is missing, too short, or open to other users.
[[nodiscard]] std::string read_secret_file(const std::filesystem::path& path);

}  // namespace dlaunch
