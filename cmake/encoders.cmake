# These lean on the compiler to vectorise their loops, which sanitizers prevent.
if(NOT QUERN_SANITIZE)
  set_source_files_properties(src/quant/blocks.c src/quant/floats.c src/quant/search.c
    src/quant/feedback_levels.c src/quant/grid_search.c
    src/image/resize.c PROPERTIES COMPILE_OPTIONS -O3)
endif()

# The library has the portable search. On x86-64 it gets the same source with wider vectors too.
function(add_search isa flag)
  set(name search_${isa})
  add_library(${name} OBJECT src/quant/search.c src/quant/feedback_levels.c src/quant/grid_search.c)
  target_include_directories(${name} PRIVATE include src)
  target_compile_definitions(${name} PRIVATE SEARCH_FUNCTION=${name}
    ROUND_LEVELS_FUNCTION=round_level_group_${isa} SEARCH_GRID_FUNCTION=search_grid_${isa}
    ROUND_GRID_FUNCTION=round_grid_group_${isa})
  target_compile_options(${name} PRIVATE ${flag})
  target_sources(libquern PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_search(avx2 -mavx2)
  add_search(avx512 -mavx512f)
endif()
