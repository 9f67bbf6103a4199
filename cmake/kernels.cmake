set(QUERN_KERNELS all CACHE STRING "all, or native for only the best that this processor runs")
if(NOT QUERN_KERNELS MATCHES "^(all|native)$")
  message(FATAL_ERROR "QUERN_KERNELS is '${QUERN_KERNELS}', and must be all or native")
elseif(QUERN_KERNELS STREQUAL native AND (CMAKE_CROSSCOMPILING OR NOT EXISTS /proc/cpuinfo))
  message(FATAL_ERROR "QUERN_KERNELS=native needs the target processor's /proc/cpuinfo")
endif()

function(processor_has feature result)
  file(STRINGS /proc/cpuinfo line REGEX "^(flags|[Ff]eatures).* ${feature}( |$)" LIMIT_COUNT 1)
  set(${result} "${line}" PARENT_SCOPE)
endfunction()

# Each instruction set is one source file with its own flags; the choice is made at run time. A
# native build needs it if the processor has `feature` and lacks `better`, which replaces it whole.
set(omitted_isas 0)
function(add_kernels folder name feature better)
  if(QUERN_KERNELS STREQUAL native OR (QUERN_SANITIZE AND folder STREQUAL x86))
    processor_has(${feature} runs)
    processor_has(${better} is_replaced)
  endif()
  if(QUERN_KERNELS STREQUAL native AND (NOT runs OR is_replaced))
    string(TOUPPER ${name} bit)
    set(omitted_isas ${omitted_isas}+${bit} PARENT_SCOPE)
    return()
  endif()
  # Sanitizers make kernels five times slower to compile, in vain if this processor cannot run them.
  if(QUERN_SANITIZE AND folder STREQUAL x86 AND NOT runs)
    list(APPEND ARGN -fno-sanitize=all -DUNROLL=)
  endif()
  set(file src/backend/cpu/${folder}/${name}.c)
  target_sources(libquern PRIVATE ${file})
  set_source_files_properties(${file} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

# gcc's first scheduling pass, which it skips for x86, makes kernels spill registers.
set(unscheduled $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  target_sources(libquern PRIVATE src/backend/cpu/x86/processor.c)
  add_kernels(x86 avx2 avx2 avx512bw ${avx2_flags})
  add_kernels(x86 avxvnni avx_vnni avx512bw ${avx2_flags})
  add_kernels(x86 avx512 avx512bw none ${avx512_flags})
  add_kernels(x86 avx512vnni avx512_vnni none ${avx512_flags} -mavx512vnni)
  add_kernels(x86 amx amx_int8 none ${avx512_flags})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(arm neon asimd none ${unscheduled})
  add_kernels(arm dotprod asimddp i8mm ${unscheduled} -march=armv8.2-a+dotprod)
  add_kernels(arm i8mm i8mm none ${unscheduled} -march=armv8.2-a+dotprod+i8mm)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "s390x")
  # gcc would hoist more constants out of loops than there are registers for.
  add_kernels(s390x vxe vxe none ${unscheduled} -march=z14
    $<$<C_COMPILER_ID:GNU>:--param=loop-invariant-max-bbs-in-loop=0> $<$<C_COMPILER_ID:GNU>:-fno-gcse>)
  # In ISO C mode, gcc would compute floats as doubles here.
  target_compile_options(libquern PUBLIC $<$<C_COMPILER_ID:GNU>:-fexcess-precision=fast>)
endif()

if(NOT omitted_isas STREQUAL 0)
  set_source_files_properties(src/backend/cpu/isa.c
    PROPERTIES COMPILE_DEFINITIONS OMITTED_ISAS=${omitted_isas})
  unset(avx2_flags) # which leaves out the tests that need every x86 set
endif()
