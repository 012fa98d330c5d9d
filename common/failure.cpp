#include "common/failure.hpp"

#include <sys/utsname.h>
#include <unistd.h>

namespace dlaunch {

const std::string& this_host() {
    static const std::string name = [] {
        utsname system{};
        ::uname(&system);
        return printable(system.nodename);  // The kernel takes any bytes for a name, and this one is shown everywhere.
    }();
    return name;
}

}  // namespace dlaunch
