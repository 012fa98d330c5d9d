#pragma once

#include <stdexcept>

namespace dlaunch {

/// What everything in libdlaunch throws. The message is for people.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

}  // namespace dlaunch
