file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c ${PROJECT_SOURCE_DIR}/conformance/*.c
     ${PROJECT_SOURCE_DIR}/src/support/*.c)
add_executable(ferrule_cli ${sources})
target_include_directories(ferrule_cli PRIVATE . ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ferrule_cli PRIVATE ferrule m Threads::Threads ${CMAKE_DL_LIBS})

# A cross build often has neither decoder, and is still of use with .npy files.
foreach(format PNG JPEG)
  find_package(${format} QUIET)
  if(${format}_FOUND)
    target_link_libraries(ferrule_cli PRIVATE ${format}::${format})
    target_compile_definitions(ferrule_cli PRIVATE HAVE_${format})
  else()
    message(STATUS "No ${format} library was found, so the command will refuse ${format} pictures")
  endif()
endforeach()

# These are loaded on demand, so only their headers are needed.
check_headers(FERRULE_HAS_SOUND sndfile.h soxr.h)
if(FERRULE_HAS_SOUND)
  target_compile_definitions(ferrule_cli PRIVATE HAVE_SOUND_LIBRARIES)
else()
  message(STATUS "libsndfile or libsoxr was not found, so the command will read sound only as WAV")
endif()

# One search path serves the build and the install. CMake would pad a path that it had to rewrite
# with empty entries, and those mean the current folder.
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(ferrule_cli PROPERTIES
                      OUTPUT_NAME ferrule
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "$ORIGIN;$ORIGIN/${to_library}")
if(SKBUILD)
  install(TARGETS ferrule_cli DESTINATION ferrule)
  install(FILES ${FERRULE_NOTICES} DESTINATION ferrule)
else()
  install(TARGETS ferrule_cli)
  install(FILES ferrule.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
