#include "common/failure.hpp"

#include <unistd.h>

#include <sys/utsname.h>

#include <cstdio>

namespace dlaunch {

const std::string& this_host() {
    static const std::string name = [] {
        utsname system{};
        ::uname(&system);
        return std::string{system.nodename};
    }();
    return name;
}

int run_reporting_failure(std::string_view program, const std::function<int()>& body) noexcept {
    try {
        return body();
    } catch (const std::exception& error) {
        // Whatever a message has quoted raw, from a variable or a file, cannot reach the terminal as an escape.
        std::string lines;
        for (const std::string& line : split(error.what(), '\n'))
            lines += cat(program, ": ", printable(line, SIZE_MAX), '\n');
        static_cast<void>(std::fputs(lines.c_str(), stderr));
        const auto* failure = dynamic_cast<const Failure*>(&error);
        return failure != nullptr ? failure->code() : exit_code::cannot_run;
    }
}

}  // namespace dlaunch
