cmake_minimum_required(VERSION 3.18)

file(STRINGS include/ferrule/ferrule.h version_line REGEX "define FRL_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(ferrule VERSION ${version} LANGUAGES C
        DESCRIPTION "A small, fast runtime for neural networks")

set(FERRULE_BACKENDS all CACHE STRING "The backends to build, such as cpu,ref")
set(FERRULE_FORMATS all CACHE STRING "The model formats to read, such as tflite,onnx")
set(FERRULE_LEVELS all CACHE STRING "The instruction levels of the backend cpu, such as avx2")
option(FERRULE_REPORTS "Build explanations, comparisons and profiles" ON)
option(FERRULE_CLI "Build the command line, which needs libpng and libjpeg" ON)
option(FERRULE_DELEGATE "Build the LiteRT delegate, which needs the format tflite" ON)
option(FERRULE_DROPIN "Build the replacements for libtensorflowlite_c and libonnxruntime" ON)
option(FERRULE_PYTHON "Build the Python extension" OFF)
option(FERRULE_TESTS "Build the C tests, most of which need cmocka" OFF)
option(FERRULE_WERROR "Treat warnings as errors" OFF)
option(FERRULE_COVERAGE "Count the lines that run, for gcov" OFF)
set(FERRULE_SANITIZE "" CACHE STRING "What to give -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed, under the prefix")
include(GNUInstallDirs)
find_package(Threads REQUIRED)

# Callbacks of one signature often ignore a parameter, and table rows leave trailing fields zero.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-unused-parameter -Wno-missing-field-initializers)
# Quantised results are the same everywhere only if no float step is fused behind the code's back.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
if(CMAKE_BUILD_TYPE STREQUAL "MinSizeRel")
  add_compile_options(-fno-asynchronous-unwind-tables -fno-unwind-tables -ffunction-sections
                      -fdata-sections)
  add_link_options(-Wl,--gc-sections)
endif()
if(FERRULE_WERROR)
  add_compile_options(-Werror)
endif()
if(FERRULE_SANITIZE)
  add_compile_options(-fsanitize=${FERRULE_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${FERRULE_SANITIZE})
  add_compile_definitions(FRL_INSTRUMENTED FRL_SEPARATE_ALLOCATIONS)
endif()
if(FERRULE_COVERAGE)
  add_compile_options(--coverage -fprofile-update=atomic -O1)
  add_link_options(--coverage)
  # A forked child, as in the conformance kit, writes its counts only if it ends through exit.
  add_compile_definitions(FRL_INSTRUMENTED _exit=exit)
endif()

# Some processors, such as RISC-V, leave the atomics of some sizes to a library.
include(CheckCSourceCompiles)
check_c_source_compiles("_Atomic char a; _Atomic long long b; int main(void) { return a++ + b++; }"
                        FERRULE_HAS_ATOMICS)
if(NOT FERRULE_HAS_ATOMICS)
  set(atomic_library -latomic)
  link_libraries(${atomic_library})
endif()

# The runtime folds constants with ref's kernels, so they stay even if the backend is left out.
file(GLOB sources CONFIGURE_DEPENDS
     src/support/*.c src/base/*.c src/graph/*.c src/graph/*/*.c src/formats/*.c src/passes/*.c
     src/passes/*/*.c src/runtime/*.c src/runtime/*/*.c src/numerics/*.c
     src/inspect/*.c src/backends/ref/*.c)
if(FERRULE_REPORTS)
  list(FILTER sources EXCLUDE REGEX "/inspect/left_out\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/src/inspect/[^/]+$")
  list(APPEND sources src/inspect/check_backends.c src/inspect/left_out.c src/inspect/work.c)
endif()
add_library(ferrule_static STATIC ${sources})
target_include_directories(ferrule_static PUBLIC
                           "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/src>")
target_link_libraries(ferrule_static PUBLIC m Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(ferrule_static PROPERTIES OUTPUT_NAME ferrule)

set(page ${PROJECT_SOURCE_DIR}/src/inspect/explain.html)
set_source_files_properties(src/inspect/explain_html.c PROPERTIES
                            OBJECT_DEPENDS ${page} COMPILE_DEFINITIONS FRL_PAGE_PATH="${page}")

add_library(ferrule SHARED $<TARGET_OBJECTS:ferrule_static>)
target_include_directories(ferrule PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ferrule PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ferrule PRIVATE -Wl,-Bsymbolic-functions)
set_target_properties(ferrule PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE C)
add_library(ferrule::ferrule ALIAS ferrule)
add_library(ferrule::ferrule_static ALIAS ferrule_static)

if(FERRULE_TESTS)
  enable_testing()
endif()
include(cmake/parts.cmake)

# `ref`, and code that only loads, plans or reports, are built for size, but for the loops that
# loading spends its time in. The tables that unwind a stack would add a tenth to the library.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT FERRULE_SANITIZE)
  target_compile_options(ferrule_static PRIVATE -fno-asynchronous-unwind-tables -fno-unwind-tables)
  file(GLOB_RECURSE cold src/formats/*.c src/inspect/*.c src/backends/opencl/*.c
       src/backends/ref/*.c src/backends/tosa/*.c src/graph/*.c src/passes/*.c src/runtime/*.c)
  list(FILTER cold EXCLUDE REGEX "/runtime/(running|services)/")
  list(FILTER cold EXCLUDE REGEX
       "/(protobuf|flatbuffer|decode_tensors|graph/(graph|constant)|ref/(weighted|values|move))\\.c$")
  set_property(SOURCE ${cold} APPEND PROPERTY COMPILE_OPTIONS -Os)
endif()
if(FERRULE_CLI)
  add_subdirectory(cli)
endif()
if(FERRULE_DELEGATE AND tflite IN_LIST formats)
  add_subdirectory(delegate)
endif()
if(FERRULE_DROPIN AND NOT SKBUILD)
  add_subdirectory(dropin)
endif()
if(FERRULE_PYTHON)
  add_subdirectory(python)
endif()
if(FERRULE_TESTS)
  add_subdirectory(tests)
  if(NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(bench)
  endif()
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
