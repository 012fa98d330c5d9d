#pragma once

// The file that torch.distributed.elastic's @record writes.

#include <filesystem>
#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The traceback in such a file, if there is a whole one.
[[nodiscard]] std::optional<std::string> read_error_file(const std::filesystem::path& path);

/// The same form for the failure of a job, for whatever started dlaunch and gave it a TORCHELASTIC_ERROR_FILE.
[[nodiscard]] std::string as_error_file(const Verdict& verdict);

}  // namespace dlaunch
