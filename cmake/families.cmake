# Writes the list of families, from each `const struct family X` in src/model/families.
file(GLOB_RECURSE family_sources CONFIGURE_DEPENDS src/model/families/*.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${family_sources})
foreach(source ${family_sources})
  file(STRINGS ${source} definitions REGEX "^const struct family [a-z0-9_]+ = ")
  list(TRANSFORM definitions REPLACE "^const struct family ([a-z0-9_]+) .*" "\\1")
  foreach(name ${definitions})
    string(APPEND family_declarations "extern const struct family ${name};\n")
    string(APPEND family_addresses "&${name}, ")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT families.c CONTENT [[
#include "model/families/registry.h"

${family_declarations}
const struct family *const families[] = {${family_addresses}NULL};
]])
target_sources(libquern PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/families.c)
