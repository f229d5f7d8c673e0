# Only Khronos's headers are needed to build: the loader is opened at run time.
include(CheckIncludeFile)
if(NOT FERRULE_HAS_OPENCL)
  unset(FERRULE_HAS_OPENCL CACHE)
  check_include_file(CL/cl.h FERRULE_HAS_OPENCL -DCL_TARGET_OPENCL_VERSION=120)
endif()
if(NOT FERRULE_HAS_OPENCL)
  message(WARNING "CL/cl.h is missing, so the backend opencl is left out")
  return()
endif()

file(GLOB opencl_sources CONFIGURE_DEPENDS *.c layers/*.c)
file(GLOB opencl_kernels CONFIGURE_DEPENDS kernels/*.cl)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernels.c)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/kernels -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${opencl_kernels} embed.cmake)
add_custom_target(opencl_kernels DEPENDS ${embedded})
add_dependencies(ferrule_static opencl_kernels)
set_source_files_properties(${embedded} TARGET_DIRECTORY ferrule_static PROPERTIES GENERATED ON)
target_sources(ferrule_static PRIVATE ${opencl_sources} ${embedded})
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/runtime/services/registry.c TARGET_DIRECTORY ferrule_static
             APPEND PROPERTY COMPILE_DEFINITIONS FRL_WITH_OPENCL)
