add_layer(
  arena.c
  buffer.c
  dtype.c
  error.c
  list.c
  memory.c
  shape.c
  tensor.c
  text.c
  value.c
  kernels/isa.c
  ops/assign.c
  ops/diagonals.c
  ops/element_shape.c
  ops/family.c
  ops/gather.c
  ops/initializers.c
  ops/lists.c
  ops/selection.c
  ops/slice.c
  ops/strided.c
  ops/table.c
  ops/update.c
)
target_link_libraries(td_core PUBLIC Threads::Threads m)

# Compiles the kernels, and the families whose ops bring their own, for one instruction set.
# Further arguments are its compiler options; kernels/isa.c asks the processor for the same ones.
function(add_variant isa)
  add_library(td_core_${isa} OBJECT
    kernels/copy.c
    kernels/pool.c
    kernels/random.c
    kernels/variant.c
    ops/optimizers.c
    ops/scatter.c
  )
  target_include_directories(td_core_${isa} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
  # -O2 vectorises only the loops marked for it, which keeps the code small. Nothing reads
  # floating-point exceptions, and honouring them would stop loops with a choice in them.
  target_compile_options(td_core_${isa} PRIVATE -O2 -fopenmp-simd -fno-trapping-math
                         $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed> ${ARGN})
  # Tracking the variables of so much inlined code slows the build, and reports need only lines.
  if(TENSORD_SANITIZE)
    target_compile_options(td_core_${isa} PRIVATE -g1)
  endif()
  target_sources(td_core PRIVATE $<TARGET_OBJECTS:td_core_${isa}>)
endfunction()

# A formula is a few long chains of arithmetic, which run faster when gcc interleaves them.
set_source_files_properties(ops/optimizers.c PROPERTIES COMPILE_OPTIONS
                            "$<$<C_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

add_variant(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  add_variant(avx2 -DTD_FOR_ISA=avx2 -mavx2 -mf16c)
  add_variant(avx512 -DTD_FOR_ISA=avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c
              -mprefer-vector-width=512)
endif()
