# The fuzz targets. `replay` runs them on given files in any build; QUERN_FUZZ adds libFuzzer's `fuzz`.
option(QUERN_FUZZ "Build the fuzzer, which needs clang" OFF)

file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.c)
list(FILTER fuzz_sources EXCLUDE REGEX "/(replay|mutator)\\.c$")
add_library(fuzz_targets OBJECT ${fuzz_sources} src/server/images/data_url.c)
add_library(fuzz_mutator OBJECT tests/fuzz/mutator.c)
add_executable(replay tests/fuzz/replay.c)
set_target_properties(replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
target_link_libraries(replay PRIVATE fuzz_targets)

set(fuzzed_library libquern)
if(QUERN_FUZZ)
  # Vector kernels would take minutes to compile, so the portable ones answer to all their names.
  file(GLOB kernel_sources src/backend/cpu/x86/*.c src/backend/cpu/arm/*.c src/backend/cpu/s390x/*.c)
  list(FILTER kernel_sources EXCLUDE REGEX "/processor\\.c$")
  list(TRANSFORM kernel_sources REPLACE ".*/(.*)\\.c$" "LINKER:--defsym=install_\\1=install_scalar")
  set(fuzzed_library portable)
  add_library(portable STATIC ${library_sources} ${CMAKE_CURRENT_BINARY_DIR}/families.c
    $<$<BOOL:${avx2_flags}>:src/backend/cpu/x86/processor.c>)
  target_include_directories(portable PUBLIC include src)
  target_link_libraries(portable PUBLIC PkgConfig::DEPS GIF::GIF Threads::Threads m)
  target_link_options(portable PUBLIC ${kernel_sources})
  foreach(name search search_grid round_level_group round_grid_group)
    target_link_options(portable PUBLIC
      LINKER:--defsym=${name}_avx2=${name}_portable LINKER:--defsym=${name}_avx512=${name}_portable)
  endforeach()
  # With blocks of their own, Jinja's values have bounds that AddressSanitizer sees.
  set_property(SOURCE src/chat/jinja/jinja.c APPEND PROPERTY COMPILE_DEFINITIONS BLOCK_SIZE=1)

  # Paths through arithmetic would only distract the fuzzer.
  set(guiding_sources ${library_sources})
  list(FILTER guiding_sources INCLUDE REGEX "/src/(formats|tokenizer|grammar|chat|model|catalog|engine)/|/base/(json|unicode)|/image/(image|jpeg|png|webp|gif)")
  list(APPEND guiding_sources src/server/images/data_url.c)
  set_property(SOURCE ${guiding_sources} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets fuzz_mutator)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
target_link_libraries(fuzz_targets PUBLIC ${fuzzed_library} PkgConfig::CMOCKA)
target_link_libraries(fuzz_mutator PUBLIC ${fuzzed_library})
