# The one test that needs only core/, so that it can be cross-compiled.
add_executable(core_pinned_bits pinned_bits.c call.c trial.c)
target_include_directories(core_pinned_bits PRIVATE ..)
target_link_libraries(core_pinned_bits PRIVATE td_core)
set_target_properties(core_pinned_bits PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME core_pinned_bits
         COMMAND core_pinned_bits ${CMAKE_CURRENT_SOURCE_DIR}/pinned_bits.txt)
