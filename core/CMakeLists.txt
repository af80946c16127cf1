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
)
target_link_libraries(td_core PUBLIC Threads::Threads m)
