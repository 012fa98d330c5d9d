#include "common/failure.hpp"

#include <unistd.h>

#include "common/descriptor.hpp"

namespace dlaunch {

int run_reporting_failure(std::string_view program, const std::function<int()>& body) noexcept {
    try {
        return body();
    } catch (const std::exception& error) {
        // Whatever a message has quoted raw, from a variable or a file, cannot reach the terminal as an escape.
        std::string lines;
        for (const std::string& line : split(error.what(), '\n'))
            lines += cat(program, ": ", printable(line, SIZE_MAX), '\n');
        write_all(STDERR_FILENO, lines);
        const auto* failure = dynamic_cast<const Failure*>(&error);
        return failure != nullptr ? failure->code() : exit_code::cannot_run;
    }
}

}  // namespace dlaunch
