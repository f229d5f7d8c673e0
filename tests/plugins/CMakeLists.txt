# Plug-ins for the tests, all left in one folder of the build.
function(add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE ferrule m Threads::Threads)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src) # for base's inline helpers
  set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()

set(npu_sources npu.c npu_compiler.c npu_kernels.c npu_memory.c npu_queue.c)
set(skeleton_sources ${PROJECT_SOURCE_DIR}/examples/skeleton/skeleton.c)
file(GLOB releases RELATIVE ${PROJECT_SOURCE_DIR}/tests/abi ../abi/[0-9]*)
foreach(name npu skeleton)
  add_plugin(${name} ${${name}_sources})
  # And as they were built against the headers of each release.
  foreach(release ${releases})
    add_plugin(${name}-${release} ${${name}_sources})
    target_include_directories(${name}-${release} BEFORE PRIVATE ../abi/${release})
    set_target_properties(${name}-${release} PROPERTIES
                          OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${release})
  endforeach()
endforeach()

foreach(fault NEWER_ABI DECLINES NO_ENTRY NO_CREATE)
  string(TOLOWER ${fault} name)
  add_plugin(${name} unfit.c)
  target_compile_definitions(${name} PRIVATE ${fault})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY unfit)
endforeach()

# Not a plug-in, but a driver for the option opencl.library.
if(TARGET opencl_kernels)
  add_plugin(fake_opencl fake_opencl.c)
  set_target_properties(fake_opencl PROPERTIES OUTPUT_NAME opencl LIBRARY_OUTPUT_DIRECTORY fake)
  find_library(OPENCL_LOADER libOpenCL.so.1)
  if(OPENCL_LOADER)
    add_plugin(board_opencl board_opencl.c)
    target_link_libraries(board_opencl PRIVATE -Wl,--no-as-needed ${OPENCL_LOADER} ${CMAKE_DL_LIBS})
    set_target_properties(board_opencl PROPERTIES LIBRARY_OUTPUT_DIRECTORY fake)
  endif()
endif()
