#pragma once

#include <filesystem>

#include "agent/ssh/session_messages.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// The files of the folder that git does not ignore, with those of its submodules and of other repositories inside it.
/// It blocks, and throws a Failure.
[[nodiscard]] SyncOffer offer_folder(const std::filesystem::path& folder, Environment environment);

}  // namespace dlaunch
