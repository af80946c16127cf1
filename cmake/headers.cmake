# Finds a header-only library, which pkg-config does not know, and sets <name>_INCLUDE_DIR.
function(require_headers name header package)
  find_path(${name}_INCLUDE_DIR ${header})
  if(NOT ${name}_INCLUDE_DIR)
    message(FATAL_ERROR "${header} is missing. Install its library (${package} on Debian), "
                        "or set ${name}_INCLUDE_DIR.")
  endif()
  include_directories(SYSTEM ${${name}_INCLUDE_DIR})
endfunction()
