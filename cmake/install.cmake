# No installed file names the prefix. The library's folder is always lib, where plug-ins are sought.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME quern)
set(generated ${PROJECT_BINARY_DIR}/installed)

install(TARGETS quern DESTINATION bin)

set_target_properties(libquern_shared PROPERTIES EXPORT_NAME quern)
install(TARGETS libquern_shared EXPORT quern DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT quern NAMESPACE quern:: FILE quernConfig.cmake DESTINATION lib/cmake/quern)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${generated}/quernConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/quernConfigVersion.cmake DESTINATION lib/cmake/quern)
configure_file(cmake/quern.pc.in ${generated}/quern.pc @ONLY)
install(FILES ${generated}/quern.pc DESTINATION lib/pkgconfig)

if(TARGET quern-mpi)
  install(TARGETS quern-mpi DESTINATION lib)
endif()
foreach(vendor cuda musa hip)
  if(TARGET quern-${vendor})
    install(FILES ${PROJECT_BINARY_DIR}/libquern-${vendor}.so DESTINATION lib OPTIONAL)
  endif()
endforeach()

# Off the path, so that they hide no llama.cpp.
file(MAKE_DIRECTORY ${generated}/links)
foreach(name bench cli completion embedding fit-params gguf-split imatrix perplexity quantize
    server tokenize)
  file(CREATE_LINK ../../bin/quern ${generated}/links/llama-${name} SYMBOLIC)
  install(FILES ${generated}/links/llama-${name} DESTINATION libexec/quern)
endforeach()

install(FILES deploy/quern.service DESTINATION lib/systemd/system)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/quern)
install(DIRECTORY docs examples DESTINATION share/doc/quern PATTERN __pycache__ EXCLUDE)
install(FILES deploy/haproxy.cfg DESTINATION share/doc/quern/deploy)

function(install_printed option name destination)
  add_custom_command(OUTPUT ${generated}/${name} DEPENDS quern VERBATIM
    COMMAND quern --${option} > ${generated}/${name})
  add_custom_target(quern-${option} ALL DEPENDS ${generated}/${name})
  install(FILES ${generated}/${name} DESTINATION share/${destination})
endfunction()

# Such a program may not be able to run during its build.
if(NOT CMAKE_CROSSCOMPILING AND NOT QUERN_SANITIZE)
  install_printed(man quern.1 man/man1)
  install_printed(completion-bash quern bash-completion/completions)
  install_printed(completion-zsh _quern zsh/site-functions)
endif()

# scripts/bundle links these itself. As a target they get the warnings and the linter.
if(QUERN_TESTS)
  add_library(bundle_launcher OBJECT deploy/launcher.c deploy/glibc_probe.c)
endif()
