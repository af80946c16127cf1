# Makes the current folder the library td_<folder>. Its headers are included as "<folder>/x.h", and
# only by targets that link to it, so an include that points the wrong way fails to build.
function(add_layer)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/${folder} SYMBOLIC)
  add_library(td_${folder} STATIC ${ARGN})
  target_include_directories(td_${folder} PUBLIC ${headers})
endfunction()
