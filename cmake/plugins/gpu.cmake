# The library plans a GPU's work. Only the kernels and the vendor's runtime are in a plug-in.
target_link_libraries(libquern PUBLIC ${CMAKE_DL_LIBS})

set(QUERN_GPU none CACHE STRING "GPU plug-ins to build: auto, none, or a list of cuda, musa and hip")
set(vendors ${QUERN_GPU})
list(REMOVE_ITEM vendors none)
if(vendors STREQUAL auto)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/build-plugin find
    OUTPUT_VARIABLE vendors OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(REPLACE "\n" ";" vendors "${vendors}")
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS src/backend/gpu/kernels/*)
foreach(vendor ${vendors})
  string(TOUPPER ${vendor} name)
  set(QUERN_${name}_TARGETS "" CACHE STRING "The cards to compile for, in place of the usual ones")
  # A toolkit that was only found may be too old or broken, and the program does not need it.
  set(or_warn)
  if(QUERN_GPU STREQUAL auto)
    set(or_warn || echo
      "warning: the ${vendor} plug-in failed to build, so it is left out. make GPU=none skips it.")
  endif()
  add_custom_command(OUTPUT libquern-${vendor}.so
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/build-plugin ${vendor} ${PROJECT_BINARY_DIR}
      ${QUERN_${name}_TARGETS} ${or_warn}
    DEPENDS ${kernel_sources} scripts/build-plugin src/backend/gpu/driver.h src/backend/gpu/launch.h
      src/backend/constants.h src/backend/cpu/panel.h src/quant/block_format.h
    VERBATIM)
  add_custom_target(quern-${vendor} ALL DEPENDS libquern-${vendor}.so)
endforeach()

# The simulated device: the same kernels as C++, over tests/gpu.
if(QUERN_TESTS AND NOT CMAKE_CROSSCOMPILING)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
  enable_language(CXX)
  set(CMAKE_CXX_FLAGS_RELEASE -O1)
  file(GLOB simulator_sources CONFIGURE_DEPENDS tests/gpu/*.c)
  add_library(quern-host MODULE tests/gpu/plugin.cpp ${simulator_sources})
  get_target_property(options quern-host COMPILE_OPTIONS)
  list(REMOVE_ITEM options -Wstrict-prototypes -Wmissing-prototypes)
  set_target_properties(quern-host PROPERTIES COMPILE_OPTIONS "${options}" CXX_STANDARD 17
    LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY tests)
  target_compile_options(quern-host PRIVATE -fvisibility=hidden -fno-sanitize=thread
    -fno-strict-aliasing $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions>)
  target_include_directories(quern-host PRIVATE include src tests/gpu)
  target_link_libraries(quern-host PRIVATE Threads::Threads m)
  # The first switches stacks, and the second is only arithmetic that every test waits for.
  set_source_files_properties(tests/gpu/threads.c tests/gpu/instructions.c
    PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
endif()
