// The first byte is the size of the pieces in which the rest arrives.

#include "common/text.hpp"
#include "rendezvousd/store/torch_parser.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {
namespace {

std::vector<std::string> parse(std::string_view stream, std::size_t piece) {
    TorchParser parser;
    std::vector<std::string> parsed;
    std::string held;
    for (std::size_t start = 0; start < stream.size(); start += piece) {
        held += stream.substr(start, piece);
        std::string_view rest = held;
        while (const auto request = parser.next(rest)) {
            parsed.push_back(fmt::format("{} {}", static_cast<int>(request->op), request->number));
            extend(parsed, request->strings);
        }
        held = std::string{rest};
    }
    parsed.push_back(parser.error());
    return parsed;
}

}  // namespace

void fuzz(std::string_view input) {
    const std::size_t piece = 1 + take_byte(input);
    expect(parse(input, piece) == parse(input, input.size()), "the pieces make no difference");
}

}  // namespace dlaunch
