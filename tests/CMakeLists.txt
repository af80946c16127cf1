pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

add_library(td_test_support STATIC support/main.c)
target_include_directories(td_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(td_test_support PUBLIC td_core PkgConfig::check)

# add_suite(core/shape_test.c) builds and registers core_shape_test, linked to that layer. Further
# arguments are more sources.
function(add_suite source)
  string(REGEX REPLACE "\\.c$" "" path ${source})
  string(REGEX MATCH "^[a-z]+" layer ${source})
  string(REPLACE "/" "_" name ${path})
  add_executable(${name} ${source} ${ARGN})
  target_link_libraries(${name} PRIVATE td_test_support td_${layer})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endfunction()

add_suite(proto/literal_test.c)
add_suite(proto/literal_floats_test.c)
add_suite(proto/npy_test.c)
add_suite(proto/slice_test.c)
