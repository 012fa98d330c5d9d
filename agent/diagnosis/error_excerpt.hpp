#pragma once

#include <string>
#include <string_view>

#include "agent/diagnosis/peer_errors.hpp"

namespace dlaunch {

inline constexpr std::string_view traceback_heading = "Traceback (most recent call last):";
/// Begins the line that an excerpt gains if PyTorch's @record failed while it handled the rank's error.
inline constexpr std::string_view unrecorded_heading = "Then @record failed: ";

/// What the end of a rank's standard error says about its death.
struct ErrorExcerpt {
    /// "ValueError: boom", if the text ends in a Python traceback, or nearly.
    std::string exception;
    /// That traceback, or else the last lines; without colours, and short enough for a message.
    std::string text;
    /// Whether the rank merely noticed another's death, or waited for it in vain.
    PeerError peer = PeerError::none;
};

/// How the rank ended, which decides how far from the end a traceback can be and still tell why.
enum class Ending {
    not_yet,
    /// With code 1, as Python does after an exception, or in a crash on the way out.
    like_exception,
    other_code,
    /// It was killed, or has outlived its traceback by long.
    unrelated,
};

[[nodiscard]] ErrorExcerpt read_error_excerpt(std::string_view tail, Ending ending);

}  // namespace dlaunch
