# Adds the chosen formats and backends to the library, and leaves their names in `formats` and
# `backends`. Each is a folder of src/formats or src/backends. The code learns of them through
# FRL_READS_NAME and FRL_WITH_NAME.

# Sets `result` to what `setting` chooses among the other arguments.
function(choose_among result setting)
  string(REPLACE "," ";" chosen "${${setting}}")
  if(chosen STREQUAL "all")
    set(chosen ${ARGN})
  endif()
  foreach(name ${chosen})
    if(NOT name IN_LIST ARGN)
      list(JOIN ARGN ", " choices)
      message(FATAL_ERROR "${setting} names '${name}', but the choices are: ${choices}")
    endif()
  endforeach()
  set(${result} "${chosen}" PARENT_SCOPE)
endfunction()

# The same, among those and the folders that hold a file like `pattern`.
function(choose_parts result setting pattern)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
  list(TRANSFORM files REPLACE "^.*/([^/]+)/[^/]+$" "\\1" OUTPUT_VARIABLE known)
  list(APPEND known ${ARGN})
  list(REMOVE_DUPLICATES known)
  choose_among(${result} ${setting} ${known})
  set(${result} "${${result}}" PARENT_SCOPE)
endfunction()

# Asks the compiler itself, since one for another C library must not be given the system's headers.
# It asks again in each run until they are there.
include(CheckIncludeFiles)
function(check_headers result)
  if(NOT ${result})
    unset(${result} CACHE)
    check_include_files("${ARGN}" ${result})
  endif()
endfunction()

choose_parts(formats FERRULE_FORMATS src/formats/*/*.c)
choose_parts(backends FERRULE_BACKENDS src/backends/*/CMakeLists.txt ref)
if("opencl" IN_LIST backends)
  check_headers(FERRULE_HAS_OPENCL CL/cl.h)
  if(NOT FERRULE_HAS_OPENCL AND FERRULE_BACKENDS STREQUAL "all")
    message(WARNING "CL/cl.h is missing, so the backend opencl is left out")
    list(REMOVE_ITEM backends opencl)
  elseif(NOT FERRULE_HAS_OPENCL)
    message(FATAL_ERROR "FERRULE_BACKENDS names opencl, but CL/cl.h is missing")
  endif()
endif()
if(NOT backends)
  message(FATAL_ERROR "FERRULE_BACKENDS must name at least one backend")
endif()
if("tosa" IN_LIST backends AND NOT "tosa" IN_LIST formats)
  list(APPEND formats tosa) # the backend reads what it has lowered
endif()

foreach(name ${formats})
  string(TOUPPER ${name} upper)
  file(GLOB_RECURSE format_sources CONFIGURE_DEPENDS src/formats/${name}/*.c)
  target_sources(ferrule_static PRIVATE ${format_sources})
  target_compile_definitions(ferrule_static PRIVATE FRL_READS_${upper})
endforeach()
foreach(name ${backends})
  string(TOUPPER ${name} upper)
  target_compile_definitions(ferrule_static PRIVATE FRL_WITH_${upper})
  if(NOT name STREQUAL "ref")
    add_subdirectory(src/backends/${name})
  endif()
endforeach()

set(default_backends ${backends})
list(FILTER default_backends INCLUDE REGEX "^(cpu|ref)$")
list(SORT default_backends)
if(NOT default_backends)
  set(default_backends ${backends})
endif()
list(JOIN default_backends "," default_backends)
list(JOIN formats ", " format_names)
set_property(SOURCE src/base/options.c
             PROPERTY COMPILE_DEFINITIONS FRL_DEFAULT_BACKENDS="${default_backends}")
set_property(SOURCE src/formats/open.c
             PROPERTY COMPILE_DEFINITIONS FRL_FORMAT_NAMES="${format_names}")
