# Installs the libraries and headers, with what pkg-config and find_package need, and describes the
# .deb. Nothing installed names its prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)

set_target_properties(ferrule PROPERTIES VERSION ${PROJECT_VERSION})
install(TARGETS ferrule ferrule_static EXPORT ferrule
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ferrule TYPE INCLUDE)
install(DIRECTORY src/numerics DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ferrule
        FILES_MATCHING PATTERN *.h)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferrule)
write_basic_package_version_file(ferrule-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT ferrule NAMESPACE ferrule:: FILE ferrule-targets.cmake DESTINATION ${package_folder})
install(FILES cmake/ferrule-config.cmake ${PROJECT_BINARY_DIR}/ferrule-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ferrule.pc.in ferrule.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ferrule.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT Ferrule CACHE STRING "The .deb's maintainer")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The command, libraries, headers and LiteRT delegate.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libsndfile1, libsoxr0")
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  if(CMAKE_CROSSCOMPILING)
    set(CPACK_DEBIAN_PACKAGE_DEPENDS libc6)
  else()
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  endif()
  include(CPack)
endif()
