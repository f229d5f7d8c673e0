# Plug-ins for the tests, all left in one folder of the build.
function(add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE ferrule m)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src) # for base's inline helpers
  set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()

add_plugin(npu npu.c npu_kernels.c npu_memory.c)
add_plugin(skeleton ${PROJECT_SOURCE_DIR}/examples/skeleton/skeleton.c)

foreach(fault NEWER_ABI DECLINES NO_ENTRY NO_CREATE)
  string(TOLOWER ${fault} name)
  add_plugin(${name} unfit.c)
  target_compile_definitions(${name} PRIVATE ${fault})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY unfit)
endforeach()
