cmake_minimum_required(VERSION 3.22)
project(tensord VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "A parameter server that runs TensorFlow's ops over HTTP")

option(TENSORD_TESTS "Build the Check suites" ON)
option(TENSORD_FUZZ "Link the fuzz targets to libFuzzer, which needs clang" OFF)
set(TENSORD_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE TD_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers)
# Fused multiply-adds would give other bits on other processors; errno stops vectorisation.
add_compile_options(-ffp-contract=off -fno-math-errno)
if(TENSORD_SANITIZE)
  add_compile_options(-fsanitize=${TENSORD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSORD_SANITIZE})
endif()
if(TENSORD_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET gnutls)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson>=2.13)
pkg_check_modules(libuv REQUIRED IMPORTED_TARGET libuv>=1.43)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
include(cmake/headers.cmake)
require_headers(RANDOM123 Random123/philox.h librandom123-dev)
require_headers(UTHASH uthash.h uthash-dev)

include(cmake/layers.cmake)
add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(server)
include(cmake/packaging.cmake)

if(TENSORD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
