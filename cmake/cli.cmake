# The quern program. Each file X.c of src/cli/commands defines `const struct command X_command`,
# and the registry is written from their names. What only X uses is in the folder X beside it.
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c src/cli/args/*.c src/cli/options/*.c
  src/cli/terminal/*.c src/cli/commands/*/*.c)
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/commands/*.c)
foreach(source ${command_sources})
  get_filename_component(name ${source} NAME_WE)
  string(APPEND command_declarations "extern const struct command ${name}_command;\n")
  string(APPEND command_addresses "&${name}_command, ")
endforeach()
file(CONFIGURE OUTPUT commands.c CONTENT [[
#include "cli/args/command.h"

${command_declarations}
const struct command *const commands[] = {${command_addresses}NULL};
]])

add_executable(quern ${cli_sources} ${command_sources} ${CMAKE_CURRENT_BINARY_DIR}/commands.c)
target_link_libraries(quern PRIVATE libquern PkgConfig::LIBEDIT)
