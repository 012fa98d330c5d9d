#include "launcher/options/completion.hpp"

#include "common/failure.hpp"
#include "launcher/options/command_line.hpp"

namespace dlaunch {

std::string completion_script(std::string_view shell) {
    std::vector<std::string> names;
    for (const DeclaredOption& option : declared_options())
        names.push_back(fmt::format("{}{}", shell == "tcsh" ? "" : "--", option.name));
    const std::string list = join(names, " ");
    if (shell == "bash") {
        return fmt::format(
            "_dlaunch() {{ [[ $2 != -* ]] || mapfile -t COMPREPLY < <(compgen -W '{}' -- \"$2\"); }}\ncomplete -o "
            "default -F _dlaunch dlaunch\n",
            list);
    }
    if (shell == "zsh") {
        return fmt::format(
            "#compdef dlaunch\n_dlaunch() {{ if [[ $PREFIX == -* ]]; then compadd -- {}; else _files; fi }}\nif [[ "
            "$funcstack[1] == _dlaunch ]]; then _dlaunch; else compdef _dlaunch dlaunch; fi\n",
            list);
    }
    if (shell == "tcsh") return fmt::format("complete dlaunch 'c/--/({})/'\n", list);
    reject_input("--print-completion takes bash, zsh or tcsh, not {}", quote(shell));
}

}  // namespace dlaunch
