#include "common/failure.hpp"

#include <sys/utsname.h>
#include <unistd.h>

namespace dlaunch {

const std::string& this_host() {
    static const std::string name = [] {
        utsname system{};
        ::uname(&system);
        return std::string{system.nodename};
    }();
    return name;
}

}  // namespace dlaunch
