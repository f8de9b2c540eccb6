# The flags of Kiln's own code. None of them reaches a user's target.
function(kiln_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Options are designated initializers, which leave fields out by design.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                                           $<$<BOOL:${KILN_WARNINGS_AS_ERRORS}>:-Werror>)
  if(KILN_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all)
    target_link_options(${target} PRIVATE -fsanitize=${KILN_SANITIZE})
  endif()
endfunction()

# One folder of the library. Of a layer that it stands ON it sees include/, and internal/ if there is one. The lowest
# layers have none: they are the toolkit of kernels, and show all of src/.
function(kiln_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "ON" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/src/*.cpp)
  add_library(kiln_${name} OBJECT ${sources})
  set_target_properties(kiln_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${name}/internal)
    target_include_directories(kiln_${name} PUBLIC ${name}/include ${name}/internal PRIVATE ${name}/src)
  else()
    target_include_directories(kiln_${name} PUBLIC ${name}/include ${name}/src)
  endif()
  target_link_libraries(kiln_${name} PUBLIC ${layer_USES} $<$<BOOL:${layer_ON}>:kiln_${layer_ON}>)
  target_compile_options(kiln_${name} PRIVATE -fno-semantic-interposition -fno-math-errno -fno-trapping-math)
  # On x86, GCC leaves independent chains of vector instructions one after the other unless it is asked to mix them.
  set(vector_functions ${sources})
  list(FILTER vector_functions INCLUDE REGEX "/(vector_loops|scores|cells)\\.cpp$")
  set_source_files_properties(${vector_functions} PROPERTIES COMPILE_OPTIONS
                              "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
  # A project that embeds Kiln and names no build type would get unoptimized kernels.
  target_compile_options(kiln_${name} PRIVATE $<$<CONFIG:>:-O3>)
  kiln_compile_options(kiln_${name})
endfunction()

# The library that users link: every layer's code, and only their public headers.
function(kiln_library)
  add_library(kiln SHARED)
  add_library(kiln::kiln ALIAS kiln)
  foreach(layer IN LISTS ARGN)
    target_link_libraries(kiln PRIVATE $<BUILD_INTERFACE:kiln_${layer}>)
    target_include_directories(kiln PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${layer}/include>)
  endforeach()
  target_link_options(kiln PRIVATE LINKER:-Bsymbolic-functions LINKER:--wrap=__cxa_guard_acquire)
  # conda's linker looks for a library's own dependencies under its sysroot, unless told where they are.
  target_link_options(kiln INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath-link=${kiln_dependency_dir}>")
  set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  kiln_compile_options(kiln)
endfunction()

# An example, benchmark or test program.
function(kiln_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" "SOURCES;USES")
  add_executable(${name} ${program_SOURCES})
  target_link_libraries(${name} PRIVATE kiln::kiln ${program_USES})
  kiln_compile_options(${name})
endfunction()

# Lets a test or benchmark include the private headers too.
add_library(kiln_internals INTERFACE)
target_link_libraries(kiln_internals INTERFACE spdlog::spdlog DNNL::dnnl Eigen3::Eigen ZLIB::ZLIB PNG::PNG JPEG::JPEG)
target_include_directories(kiln_internals INTERFACE $<TARGET_PROPERTY:kiln_train,INTERFACE_INCLUDE_DIRECTORIES> ops/src)
