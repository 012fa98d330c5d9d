#include "common/failure.hpp"

#include <unistd.h>

#include "common/descriptor.hpp"

namespace dlaunch {

int run_reporting_failure(std::string_view program, const std::function<int()>& body) noexcept {
    try {
        return body();
    } catch (const std::exception& error) {
        write_all(STDERR_FILENO, prefix_lines(cat(program, ": "), error.what()));
        const auto* failure = dynamic_cast<const Failure*>(&error);
        return failure != nullptr ? failure->code() : exit_code::cannot_run;
    }
}

}  // namespace dlaunch
