#include "agent/mpi/pmix_abi.hpp"

#include <cstring>

#include "common/text.hpp"

namespace dlaunch::pmix {

Value text_value(const char* text) {
    Value value{string_type};
    std::memcpy(value.data.data(), static_cast<const void*>(&text), sizeof text);
    return value;
}

Value number_value(std::uint32_t number, std::uint16_t type) {
    Value value{type};
    std::memcpy(value.data.data(), &number, sizeof number);
    return value;
}

std::string text_of(const Value& value) {
    const char* text = nullptr;
    if (value.type == string_type) std::memcpy(static_cast<void*>(&text), value.data.data(), sizeof text);
    return text != nullptr ? text : "";
}

std::uint32_t number_of(const Value& value) {
    std::uint32_t number = 0;
    if (value.type == uint32_type) std::memcpy(&number, value.data.data(), sizeof number);
    return number;
}

std::vector<std::string> usual_library_names(const Environment& environment) {
    std::vector<std::string> names{"libpmix.so.2"};
    for (const std::string& folder : split(lookup(environment, "PATH").value_or(""), ':')) {
        if (folder.starts_with('/')) names.push_back(folder + "/../lib/libpmix.so.2");
    }
    return names;
}

}  // namespace dlaunch::pmix
