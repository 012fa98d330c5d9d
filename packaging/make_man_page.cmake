# cmake -Dprogram=... -Dflag=... -Dversion=... -Dtemplate=... -Dpage=... -P make_man_page.cmake
# The options come from the program's own help, so the two cannot drift apart.
execute_process(COMMAND "${program}" "${flag}" OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(name "${program}" NAME)
string(REPLACE "${program}" "${name}" help "${help}")
string(REPLACE "\\" "\\e" help "${help}")
string(REPLACE "-" "\\-" help "${help}")
string(REPLACE "\n" "\n\\&" help "${help}")
set(help ".nf\n${help}\n.fi")
configure_file("${template}" "${page}" @ONLY)
