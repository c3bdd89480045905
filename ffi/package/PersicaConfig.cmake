# Gives the targets Persica::persica, which is shared, Persica::static, and Persica::shmem for OpenSHMEM.
# Paths are relative to this file, so the installed tree may be moved.
if(TARGET Persica::persica)
  return()
endif()

get_filename_component(_persica_lib "${CMAKE_CURRENT_LIST_DIR}/../.." REALPATH)
get_filename_component(_persica_include "${_persica_lib}/@LIB_TO_INCLUDE@" ABSOLUTE)
separate_arguments(_persica_system UNIX_COMMAND "@SYSTEM_LIBRARIES@")

add_library(Persica::persica SHARED IMPORTED)
set_target_properties(Persica::persica PROPERTIES
  IMPORTED_LOCATION "${_persica_lib}/libpersica.so.@VERSION@"
  IMPORTED_SONAME "@SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_persica_include}")

add_library(Persica::static STATIC IMPORTED)
set_target_properties(Persica::static PROPERTIES
  IMPORTED_LOCATION "${_persica_lib}/libpersica.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_persica_include}"
  INTERFACE_LINK_LIBRARIES "${_persica_system}")

add_library(Persica::shmem SHARED IMPORTED)
set_target_properties(Persica::shmem PROPERTIES
  IMPORTED_LOCATION "${_persica_lib}/libshmem.so.@VERSION@"
  IMPORTED_SONAME "@SHMEM_SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_persica_include}"
  INTERFACE_LINK_LIBRARIES "-pthread")

unset(_persica_lib)
unset(_persica_include)
unset(_persica_system)
