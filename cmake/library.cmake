# libquern.so, from the objects of the static library. Its soname is not the release's number, since
# every release runs the programs of those before.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
add_library(libquern_shared SHARED $<TARGET_OBJECTS:libquern>)
target_link_libraries(libquern_shared PRIVATE libquern)
target_include_directories(libquern_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(libquern_shared PRIVATE
  LINKER:--version-script=${exports},--gc-sections,--as-needed)
set_target_properties(libquern_shared PROPERTIES
  OUTPUT_NAME quern VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})

if(QUERN_TESTS)
  function(add_client name source)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE libquern_shared)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  endfunction()

  add_client(generate examples/generate.c)
  add_client(describe examples/describe.c)
  add_client(host tests/clients/host.c)
  add_client(budget tests/clients/budget.c)
  add_client(threads tests/clients/threads.c)
  target_link_libraries(threads PRIVATE Threads::Threads)

  file(GLOB releases CONFIGURE_DEPENDS tests/releases/*)
  foreach(release ${releases})
    get_filename_component(number ${release} NAME)
    set(programs program-${number} program-${number}-frozen)
    foreach(name ${programs})
      add_client(${name} ${release}/program.c)
    endforeach()
    # The release's own headers come first, so their guards shut out today's.
    target_compile_options(program-${number}-frozen PRIVATE -include ${release}/headers.i)
    # Lint must not ask for changes to them.
    set_target_properties(${programs} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
endif()
