# The server is part of the program, so that the library does not need libmicrohttpd.
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS src/server/*.c)
target_sources(quern PRIVATE ${server_sources})
target_link_libraries(quern PRIVATE PkgConfig::MICROHTTPD)
