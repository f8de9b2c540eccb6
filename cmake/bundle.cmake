# Runs at install time: copies every shared library that `library` needs, bar glibc's, beside its installed copy.
cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH runtime_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
set(installed_dir "$ENV{DESTDIR}${library_dir}")
if(NOT patchelf)
  message(FATAL_ERROR "Bundling needs patchelf. Install it and configure again, or set KILN_BUNDLE_DEPENDENCIES=OFF")
endif()

function(patch)
  execute_process(COMMAND "${patchelf}" ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# A process loads one library of a name. Under names of their own, our libstdc++ can supply what an older host's lacks,
# and our libcrypto cannot take the place of the host's, which knows where the system's certificates are.
set(private_libstdc++ libkiln++)
set(private_libcrypto libkilncrypto)

file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv))\\.so")
set(renames "")
foreach(dependency IN LISTS dependencies)
  cmake_path(GET dependency FILENAME name)
  cmake_path(GET dependency STEM stem)
  if(DEFINED private_${stem})
    string(REPLACE ${stem} ${private_${stem}} private ${name})
    file(REAL_PATH "${dependency}" file)
    # The file's own name keeps the whole version, which kiln-config.cmake reads.
    string(REGEX REPLACE ".*/[^.]*" ${private_${stem}} versioned "${file}")
    file(INSTALL "${file}" DESTINATION "${library_dir}" TYPE PROGRAM RENAME ${versioned})
    patch(--set-soname ${private} "${installed_dir}/${versioned}")
    if(NOT versioned STREQUAL private)
      file(CREATE_LINK ${versioned} "${installed_dir}/${private}" SYMBOLIC)
    endif()
    list(APPEND renames --replace-needed ${name} ${private})
  elseif(stem MATCHES "^lib(gcc_s|gomp)$")
    file(INSTALL "${dependency}" DESTINATION "${runtime_dir}" TYPE SHARED_LIBRARY FOLLOW_SYMLINK_CHAIN)
  else()
    file(INSTALL "${dependency}" DESTINATION "${library_dir}" TYPE SHARED_LIBRARY FOLLOW_SYMLINK_CHAIN)
  endif()
endforeach()

file(GLOB files "${installed_dir}/*.so*")
foreach(file IN LISTS files)
  if(NOT IS_SYMLINK "${file}")
    patch(${renames} "${file}")
  endif()
endforeach()

# Two copies of libstdc++ get along only if the host's comes first, so Kiln asks for the usual name first. Where the host
# has loaded none, that leads to ours too, and there is one copy.
cmake_path(GET library FILENAME name)
patch(--add-needed libstdc++.so.6 "${installed_dir}/${name}")
file(CREATE_LINK ../${private_libstdc++}.so.6 "$ENV{DESTDIR}${runtime_dir}/libstdc++.so.6" SYMBOLIC)
patch(--set-rpath "$ORIGIN:$ORIGIN/runtime" "${installed_dir}/${name}")
