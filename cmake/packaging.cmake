# `cmake --install`, and the Debian package that `cpack` makes of the same files.
include(GNUInstallDirs)

install(TARGETS tensord)
install(FILES deploy/systemd/tensord.service DESTINATION lib/systemd/system)

# The man page lists the options that the program prints, so the program has to run here.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT tensord.1.gz
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:tensord> -DVERSION=${PROJECT_VERSION}
            -DTEMPLATE=${PROJECT_SOURCE_DIR}/deploy/tensord.1.in
            -P ${CMAKE_CURRENT_LIST_DIR}/man_page.cmake
    DEPENDS tensord deploy/tensord.1.in ${CMAKE_CURRENT_LIST_DIR}/man_page.cmake
    VERBATIM)
  add_custom_target(man_page ALL DEPENDS tensord.1.gz)
  install(FILES ${PROJECT_BINARY_DIR}/tensord.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tensord developers")
set(CPACK_PACKAGE_DESCRIPTION "tensord holds named tensors in memory, updates them atomically
for many clients at once, and keeps every acknowledged update on disk.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/deploy/debian/postinst
                                       ${PROJECT_SOURCE_DIR}/deploy/debian/prerm)
include(CPack)
