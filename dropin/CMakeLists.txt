# Replacements for the peers' C libraries. Each holds its own copy of the library and exports none of
# it, so that the one file can be copied over the peer's.
set(folder ${PROJECT_BINARY_DIR}/dropin)
set(destination ${CMAKE_INSTALL_LIBDIR}/ferrule/dropin)

# A program asks for the symbol version of the release that it was linked against. The loader wants
# that version to exist, and then takes an unversioned symbol for it. So the versions are all empty.
function(add_dropin name sources)
  file(GLOB files CONFIGURE_DEPENDS ${sources}/*.c)
  list(TRANSFORM ARGN REPLACE "(.+)" "VERS_\\1 {}" OUTPUT_VARIABLE versions)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${sources}/versions.map)
  file(GENERATE OUTPUT ${script} CONTENT "${versions};\n")
  add_library(dropin_${sources} SHARED common.c ${files})
  target_link_libraries(dropin_${sources} PRIVATE ferrule_static)
  target_link_options(dropin_${sources} PRIVATE -Wl,--exclude-libs,ALL -Wl,-Bsymbolic-functions
                      -Wl,-z,nodelete -Wl,--version-script=${script})
  set_target_properties(dropin_${sources} PROPERTIES
                        OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${script})
  install(TARGETS dropin_${sources} DESTINATION ${destination})
endfunction()

if(tflite IN_LIST formats)
  add_dropin(tensorflowlite_c tflite 1.0)
endif()

if(onnx IN_LIST formats)
  set(last_release 64)
  foreach(minor RANGE 14 ${last_release})
    foreach(patch RANGE 9)
      list(APPEND releases 1.${minor}.${patch})
    endforeach()
  endforeach()
  add_dropin(onnxruntime onnxruntime ${releases})
  target_compile_definitions(dropin_onnxruntime PRIVATE LAST_RELEASE=${last_release})
  # The name that programs linked against recent releases look for.
  file(CREATE_LINK libonnxruntime.so ${folder}/libonnxruntime.so.1 SYMBOLIC)
  install(FILES ${folder}/libonnxruntime.so.1 DESTINATION ${destination})
endif()
