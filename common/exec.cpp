#include "common/exec.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "common/text.hpp"

namespace dlaunch {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
    std::vector<char*> pointers;
    pointers.reserve(texts.size() + 1);
    for (std::string& text : texts) pointers.push_back(text.data());
    pointers.push_back(nullptr);
    return pointers;
}

}  // namespace

int execute(const std::string& path, std::vector<std::string>& arguments, std::vector<std::string>& assignments) {
    ::execve(path.c_str(), pointers_to(arguments).data(), pointers_to(assignments).data());
    return errno;
}

bool is_regular_file(const std::string& path) {
    struct stat status{};
    return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool is_executable_file(const std::string& path) { return is_regular_file(path) && ::access(path.c_str(), X_OK) == 0; }

std::optional<std::string> find_in_path(const std::string& name, const Environment& environment,
                                        bool (*test)(const std::string&)) {
    for (const std::string& folder : split(lookup(environment, "PATH").value_or("/usr/local/bin:/usr/bin:/bin"), ':')) {
        std::string path = cat(folder.empty() ? "." : folder, '/', name);
        if (test(path)) return path;
    }
    return std::nullopt;
}

}  // namespace dlaunch
