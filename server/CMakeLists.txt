add_layer(
  log.c
)
target_link_libraries(td_server PUBLIC td_proto PkgConfig::libuv PkgConfig::microhttpd
                                       PkgConfig::xxhash)
