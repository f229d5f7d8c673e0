# Only Khronos's headers are needed to build: the loader is opened at run time.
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
