add_layer(
  arguments.c
  checkpoint_read.c
  checkpoint_write.c
  codec.c
  decode.c
  decode_variable.c
  describe.c
  document.c
  encode.c
  json.c
  layout.c
  literal.c
  literal_read.c
  literal_write.c
  message.c
  npy.c
  npy_header.c
  numbers/parse.c
  numbers/powers.c
  numbers/print.c
  numbers/shortest.c
  safetensors.c
  openapi.c
  packed_list.c
  record.c
  request.c
  result.c
  signature.c
  slice.c
  stream.c
)
target_link_libraries(td_proto PUBLIC td_core PkgConfig::jansson)

include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
embed_file(td_proto openapi.json)
