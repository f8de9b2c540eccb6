# Runs at install time: copies every shared library that `library` needs, bar glibc's, beside its installed copy.
cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH runtime_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
set(installed_dir "$ENV{DESTDIR}${library_dir}")

# A process loads one library of a name, and its host may have loaded an older libstdc++. Under another name, ours
# supplies the symbols that the host's lacks. The names are equally long, so one can be written over the other.
set(private_name libkiln++.so.6)

file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv))\\.so")
foreach(dependency IN LISTS dependencies)
  if(dependency MATCHES "/libstdc\\+\\+\\.so\\.6$")
    file(REAL_PATH "${dependency}" file)
    file(INSTALL "${file}" DESTINATION "${library_dir}" TYPE PROGRAM RENAME ${private_name})
  elseif(dependency MATCHES "/lib(gcc_s|gomp)\\.so[^/]*$")
    file(INSTALL "${dependency}" DESTINATION "${runtime_dir}" TYPE SHARED_LIBRARY FOLLOW_SYMLINK_CHAIN)
  else()
    file(INSTALL "${dependency}" DESTINATION "${library_dir}" TYPE SHARED_LIBRARY FOLLOW_SYMLINK_CHAIN)
  endif()
endforeach()

file(GLOB files "${installed_dir}/*.so*")
foreach(file IN LISTS files)
  if(NOT IS_SYMLINK "${file}")
    execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C sed -i "s/libstdc++\\.so\\.6/${private_name}/g" "${file}"
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()

# INSTALL_RPATH alone would keep the folder that conda's compiler adds by itself.
cmake_path(GET library FILENAME name)
file(RPATH_SET FILE "${installed_dir}/${name}" NEW_RPATH "$ORIGIN:$ORIGIN/runtime")
