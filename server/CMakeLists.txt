add_layer(
  config.c
  log.c
  lookout.c
  metrics.c
  system.c
  thread.c
  http/access.c
  http/admit.c
  http/completion.c
  http/connection.c
  http/data_routes.c
  http/exchange.c
  http/head.c
  http/http.c
  http/linger.c
  http/listener.c
  http/loop.c
  http/reply.c
  http/routes.c
  http/service_routes.c
  http/upload.c
  storage/directory.c
  storage/file.c
  storage/fs.c
  storage/manifest.c
  storage/packet.c
  storage/part.c
  storage/recovery.c
  storage/replay.c
  storage/segments.c
  storage/snapshot_read.c
  storage/snapshot_write.c
  storage/space.c
  storage/storage.c
  storage/wal.c
  storage/watermark.c
  store/bind.c
  store/digest.c
  store/etag.c
  store/execute.c
  store/holds.c
  store/listing.c
  store/locks.c
  store/receipt.c
  store/receipts.c
  store/report.c
  store/step.c
  store/store.c
  store/table.c
  store/view.c
)
target_link_libraries(td_server PUBLIC td_proto PkgConfig::libuv PkgConfig::microhttpd
                                       PkgConfig::gnutls PkgConfig::xxhash)

add_executable(tensord main.c)
target_link_libraries(tensord PRIVATE td_server)
