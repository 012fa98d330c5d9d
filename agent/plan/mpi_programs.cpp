#include "agent/plan/mpi_programs.hpp"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr const char* served_variable = "DLAUNCH_SERVED_RANK";

/// Text that changes when an mpirun or srun within the rank puts its own variables in place.
std::string describe_served_rank(const Environment& environment) {
    std::vector<std::string> values;
    for (const char* name : {"PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE", "MPI_LOCALNRANKS"})
        values.push_back(lookup(environment, name).value_or(""));
    return std::to_string(stable_hash(join(values, " ")));
}

/// As many as the file has at that offset.
template <class Item>
std::vector<Item> read_items(const UniqueFd& file, std::uint64_t offset, std::uint64_t count) {
    constexpr std::uint64_t most_items = 4096;
    std::vector<Item> items(std::min(count, most_items));
    const ssize_t got = ::pread(file.get(), items.data(), items.size() * sizeof(Item), static_cast<off_t>(offset));
    items.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)) / sizeof(Item));
    return items;
}

}  // namespace

bool has_mpi_identity(const Environment& environment) {
    constexpr std::array names{
        "PMI_RANK",          "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID", "MV2_COMM_WORLD_RANK",
        "JSM_NAMESPACE_RANK"};
    return std::ranges::any_of(names, [&](const char* name) { return environment.contains(name); });
}

void forget_mpi_identity(Environment& environment) {
    if (!has_mpi_identity(environment)) return;
    constexpr std::array prefixes{
        "PMI_",          "PMIX_", "MPI_LOCAL",       "OMPI_COMM_WORLD_", "OMPI_MCA_ess",    "OMPI_MCA_orte_",
        "OMPI_MCA_pmix", "PALS_", "MV2_COMM_WORLD_", "JSM_NAMESPACE_",   "OMPI_MCA_schizo", "MPIR_CVAR_PMI_VERSION"};
    std::erase_if(environment, [&](const auto& variable) {
        const bool is_outer_dlaunchs_folder =
            variable.first.ends_with("_backing_directory") && variable.second.ends_with("_mpi");
        return is_outer_dlaunchs_folder ||
               std::ranges::any_of(prefixes, [&](const char* prefix) { return variable.first.starts_with(prefix); });
    });
}

void mark_as_served(Environment& environment) { environment[served_variable] = describe_served_rank(environment); }

void forget_outer_dlaunchs_mpi(Environment& environment) {
    const auto mark = environment.extract(served_variable);
    if (mark && mark.mapped() == describe_served_rank(environment)) forget_mpi_identity(environment);
}

void add_mpirun_numbers(Environment& environment) {
    constexpr std::array<std::pair<const char*, const char*>, 6> names{{
        {"OMPI_COMM_WORLD_RANK", "RANK"},
        {"OMPI_COMM_WORLD_SIZE", "WORLD_SIZE"},
        {"OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK"},
        {"OMPI_COMM_WORLD_LOCAL_SIZE", "LOCAL_WORLD_SIZE"},
        {"MPI_LOCALRANKID", "DLAUNCH_LOCAL_RANK"},  // MPICH itself reads these two.
        {"MPI_LOCALNRANKS", "LOCAL_WORLD_SIZE"},
    }};
    for (const auto& [theirs, ours] : names) environment[theirs] = environment.at(ours);
}

bool links_mpi(const std::filesystem::path& path) {
    const UniqueFd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    const auto header = read_items<Elf64_Ehdr>(file, 0, 1);
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
        header[0].e_ident[EI_CLASS] != ELFCLASS64)
        return false;

    const auto segments = read_items<Elf64_Phdr>(file, header[0].e_phoff, header[0].e_phnum);
    const auto dynamic = std::ranges::find(segments, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
    if (dynamic == segments.end()) return false;
    const auto entries = read_items<Elf64_Dyn>(file, dynamic->p_offset, dynamic->p_filesz / sizeof(Elf64_Dyn));
    const auto strings = std::ranges::find(entries, DT_STRTAB, &Elf64_Dyn::d_tag);
    if (strings == entries.end()) return false;

    // The table's place is an address in memory; the segment that holds it says where that is in the file.
    const Elf64_Addr address = strings->d_un.d_ptr;
    const auto holder = std::ranges::find_if(segments, [&](const Elf64_Phdr& segment) {
        return segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz;
    });
    return holder != segments.end() && std::ranges::any_of(entries, [&](const Elf64_Dyn& entry) {
               if (entry.d_tag != DT_NEEDED) return false;
               const auto letters =
                   read_items<char>(file, address - holder->p_vaddr + holder->p_offset + entry.d_un.d_val, 16);
               const std::string_view name{letters.data(), letters.size()};
               return name.starts_with("libmpi.") || name.starts_with("libmpi_") || name.starts_with("libmpich");
           });
}

}  // namespace dlaunch
