# Leaves an importable package in this folder of the build tree, and installs it into a wheel.
if(NOT CMAKE_CROSSCOMPILING)
  set(interpreter Interpreter)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS ${interpreter} Development.Module)

set(package ${CMAKE_CURRENT_BINARY_DIR}/ferrule)
file(GLOB extension_sources CONFIGURE_DEPENDS src/*.c)
add_library(ferrule_python MODULE ${extension_sources})
target_compile_definitions(ferrule_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(ferrule_python PRIVATE ferrule Python::Module)
set_target_properties(ferrule_python PROPERTIES
  PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN")

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS ferrule/*.py ferrule/*.pyi ferrule/py.typed)
foreach(module ${modules})
  get_filename_component(name ${module} NAME)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC COPY_ON_ERROR)
endforeach()

foreach(file ferrule libferrule_delegate.so)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${file} ${package}/${file} SYMBOLIC)
endforeach()

# A wheel holds no links. Under its soname, the library is also what a plug-in's -lferrule binds to.
if(SKBUILD)
  install(TARGETS ferrule_python DESTINATION ferrule)
  install(TARGETS ferrule LIBRARY DESTINATION ferrule NAMELINK_SKIP)
endif()
