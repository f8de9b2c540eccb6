# `cmake --install` and `cpack`: the public headers, the library, and what find_package and pkg-config read.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Bundled libraries get a folder of their own, where they shadow none of the system's.
set(library_dir ${CMAKE_INSTALL_LIBDIR}/kiln)
# The compiler's libraries stand apart again, so that a newer compiler's programs can keep their own.
set(runtime_dir ${library_dir}/runtime)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)

install(TARGETS kiln EXPORT kiln LIBRARY DESTINATION ${library_dir} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(KILN_MPI)
  # MPI itself is not bundled: it has to be the one that the cluster's launcher belongs to.
  install(TARGETS kiln_mpi LIBRARY DESTINATION ${library_dir})
  set_target_properties(kiln_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
foreach(layer IN LISTS kiln_layers)
  install(DIRECTORY ${layer}/include/kiln TYPE INCLUDE)
endforeach()
install(FILES LICENSE README.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY examples/quickstart examples/embedded DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

if(KILN_BUNDLE_DEPENDENCIES)
  find_program(KILN_PATCHELF patchelf)
  install(CODE "set(library \"$<TARGET_FILE:kiln>\")
                set(library_dir \"${library_dir}\")
                set(runtime_dir \"${runtime_dir}\")
                set(patchelf \"${KILN_PATCHELF}\")
                set(CMAKE_OBJDUMP \"${CMAKE_OBJDUMP}\")")
  install(SCRIPT cmake/bundle.cmake)
  set(pkgconfig_dependency_dirs "\${libdir}:\${libdir}/runtime")
else()
  set(pkgconfig_dependency_dirs ${kiln_dependency_dir})
  set_target_properties(kiln PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(EXPORT kiln NAMESPACE kiln:: FILE kiln-targets.cmake DESTINATION ${config_dir})
configure_package_config_file(cmake/kiln-config.cmake.in kiln-config.cmake
                              INSTALL_DESTINATION ${config_dir} PATH_VARS library_dir runtime_dir)
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config.cmake ${PROJECT_BINARY_DIR}/kiln-config-version.cmake
        DESTINATION ${config_dir})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kiln.pc.in kiln.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  include(CPack)
endif()
