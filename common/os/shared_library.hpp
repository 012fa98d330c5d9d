#pragma once

#include <dlfcn.h>

#include <memory>
#include <string>

namespace dlaunch {

/// A library that is loaded only if it is there and a job needs it.
class SharedLibrary {
public:
    explicit SharedLibrary(const std::string& name, int flags = RTLD_LOCAL)
        : handle_{::dlopen(name.c_str(), RTLD_LAZY | flags), ::dlclose} {}

    /// Looks for the library, but runs none of its code.
    [[nodiscard]] static bool is_installed(const std::string& name) {
        ::dlerror();
        return SharedLibrary{name, RTLD_NOLOAD} || ::dlerror() == nullptr;
    }

    explicit operator bool() const { return handle_ != nullptr; }

    /// Null if the library lacks it.
    template <class Function>
    [[nodiscard]] Function* find(const char* name) const {
        return reinterpret_cast<Function*>(::dlsym(handle_.get(), name));
    }

    /// For functions that return a status. One that is missing gives -1.
    template <class... Arguments>
    [[nodiscard]] int call(const char* name, Arguments... arguments) const {
        auto* function = find<int(Arguments...)>(name);
        return function != nullptr ? function(arguments...) : -1;
    }

private:
    std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace dlaunch
