#pragma once

namespace dlaunch {

/// Makes one std::visit visitor of several lambdas.
template <class... Cases>
struct Overloaded : Cases... {
    using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace dlaunch
