# Runs at install time: copies every shared library that `library` needs, bar glibc's, beside its installed copy.
cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH runtime_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")

file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv))\\.so")
foreach(dependency IN LISTS dependencies)
  set(destination "${library_dir}")
  if(dependency MATCHES "/lib(stdc\\+\\+|gcc_s|gomp)\\.so[^/]*$")
    set(destination "${runtime_dir}")
  endif()
  file(INSTALL "${dependency}" DESTINATION "${destination}" TYPE SHARED_LIBRARY FOLLOW_SYMLINK_CHAIN)
endforeach()

# INSTALL_RPATH alone would keep the folder that conda's compiler adds by itself.
cmake_path(GET library FILENAME name)
file(RPATH_SET FILE "$ENV{DESTDIR}${library_dir}/${name}" NEW_RPATH "$ORIGIN:$ORIGIN/runtime")
