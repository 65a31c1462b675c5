if(NOT TARGET sumfact::sumfact)
  get_filename_component(sumfact_LIBRARY_DIR "${CMAKE_CURRENT_LIST_DIR}/../.." REALPATH)
  get_filename_component(sumfact_INCLUDE_DIR "${sumfact_LIBRARY_DIR}/@UP@/include" ABSOLUTE)
  add_library(sumfact::sumfact SHARED IMPORTED)
  set_target_properties(sumfact::sumfact PROPERTIES
    IMPORTED_LOCATION "${sumfact_LIBRARY_DIR}/libsumfact.so.@ABI@"
    IMPORTED_SONAME libsumfact.so.@ABI@
    INTERFACE_INCLUDE_DIRECTORIES "${sumfact_INCLUDE_DIR}")
endif()
