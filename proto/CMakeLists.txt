add_layer(
  checkpoint.c
  decode.c
  document.c
  encode.c
  json.c
  message.c
  safetensors.c
  request.c
  result.c
  stream.c
)
target_link_libraries(td_proto PUBLIC td_core PkgConfig::jansson)
