# find_package(ferrule) gives the targets ferrule::ferrule and ferrule::ferrule_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ferrule-targets.cmake)
