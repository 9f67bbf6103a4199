cmake_minimum_required(VERSION 3.20)
file(STRINGS include/quern.h version REGEX "^#define QUERN_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(quern VERSION ${version} LANGUAGES C)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/quern.h)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")

option(QUERN_WERROR "Treat warnings as errors" OFF)
option(QUERN_TESTS "Build the tests, which need cmocka" OFF)
set(QUERN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

# Contraction into fused multiply-adds would make results depend on the compiler.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
if(QUERN_WERROR)
  add_compile_options(-Werror)
endif()
if(QUERN_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${QUERN_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${QUERN_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET
  json-c libpcre2-8 libutf8proc libcurl libcrypto libzip libxxhash
  libjpeg libpng libwebp libwebpdemux libexif)
# giflib has a pkg-config file only on some systems.
find_package(GIF 5.2 REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX
  "/src/(cli|server|backend/(mpi|cpu/(x86|arm|s390x)))/[^ ]*$")
add_library(libquern STATIC ${library_sources})
set_target_properties(libquern PROPERTIES OUTPUT_NAME quern)
target_include_directories(libquern PUBLIC include src)
target_link_libraries(libquern PUBLIC PkgConfig::DEPS GIF::GIF Threads::Threads m)

include(cmake/kernels.cmake)
include(cmake/encoders.cmake)
include(cmake/families.cmake)
include(cmake/library.cmake)
include(cmake/cli.cmake)
include(cmake/server.cmake)
include(cmake/page.cmake)

if(QUERN_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()

# Each is built only if its toolkit is found.
file(GLOB plugins CONFIGURE_DEPENDS cmake/plugins/*.cmake)
foreach(plugin ${plugins})
  include(${plugin})
endforeach()

include(cmake/install.cmake)
include(cmake/coverage.cmake)
