// The compiled part of fmt. Distributions ship it only as a shared library, which every node and every program that
// links libdlaunch would then need.

#include <fmt/format-inl.h>

// fmt's headers leave these templates to its library.
template fmt::detail::thousands_sep_result<char> fmt::detail::thousands_sep_impl<char>(locale_ref);
template char fmt::detail::decimal_point_impl<char>(locale_ref);
#if FMT_VERSION >= 100000 && FMT_VERSION < 110100
template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, vformat_args<>::type, locale_ref);
#endif
