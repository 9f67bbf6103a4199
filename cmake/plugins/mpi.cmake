# libquern-mpi.so, which --mpi loads. Only it links MPI.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(MPI_C_FOUND)
  add_library(quern-mpi MODULE src/backend/mpi/ring.c src/os/linux/clock.c src/os/linux/thread.c)
  set_source_files_properties(src/os/linux/clock.c src/os/linux/thread.c PROPERTIES
    COMPILE_OPTIONS -fvisibility=hidden)
  target_include_directories(quern-mpi PRIVATE include src)
  target_link_libraries(quern-mpi PRIVATE MPI::MPI_C Threads::Threads)
  add_dependencies(quern quern-mpi)
endif()
