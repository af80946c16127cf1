add_layer(
  request.c
  result.c
  stream.c
)
target_link_libraries(td_proto PUBLIC td_core PkgConfig::jansson)
