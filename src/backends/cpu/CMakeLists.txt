option(FERRULE_SIMDE "For tests: run the AVX-512 kernels on AVX2, slowly, through SIMDe" OFF)

file(GLOB cpu_sources CONFIGURE_DEPENDS *.c fusion/*.c indexing/*.c layers/*.c levels/detect.c
     product/*.c product/formats/*.c scheduling/*.c windows/*.c)
target_sources(ferrule_static PRIVATE ${cpu_sources})

function(compile_kernels name)
  # Vectors never cross a function's boundary, so GCC's notes on how they would are noise. It moves
  # a conversion to float out of a loop only if that cannot trap. Clang reports each loop that it
  # cannot unroll. Kernels are built for speed even where the rest is built for size.
  set(options -Wno-psabi -fno-trapping-math ${ARGN}
              $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed> $<$<CONFIG:MinSizeRel>:-O2>)
  set_source_files_properties(levels/${name}.c TARGET_DIRECTORY ferrule_static
                              PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

# Each level is the kernels compiled once more, with its own vector layer and flags. One that only
# replaces a few kernels of another is built ON that one.
function(add_level name)
  cmake_parse_arguments(PARSE_ARGV 1 level "" ON "")
  set(known ${known} ${name} PARENT_SCOPE)
  set(base_of_${name} ${level_ON} PARENT_SCOPE)
  compile_kernels(${name} ${level_UNPARSED_ARGUMENTS})
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" FERRULE_X86_64)
check_symbol_exists(__aarch64__ "" FERRULE_AARCH64)
check_symbol_exists(__ARM_PCS_VFP "" FERRULE_ARM_HARD_FLOAT)

add_level(portable)
if(FERRULE_X86_64)
  # Every task fills in a job or two, for which GCC's `rep movs` takes longer to start than libc.
  set_source_files_properties(${cpu_sources} TARGET_DIRECTORY ferrule_static PROPERTIES
                              COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-mstringop-strategy=libcall>)
  # Without the last, GCC copies and spills the sums of the inner loops.
  set(flags -mavx2 -mfma -mf16c -mbmi -mbmi2 $<$<C_COMPILER_ID:GNU>:-fno-tree-coalesce-vars>)
  add_level(avx2 ${flags})
  compile_kernels(avx2_7_bit ${flags})
  add_level(avxvnni ${flags} -mavxvnni ON avx2)
  set(avx512_flags ${flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  if(FERRULE_SIMDE)
    add_level(avx512 ${flags} -I${PROJECT_SOURCE_DIR}/tests/kernels/simde)
    set_property(SOURCE levels/detect.c levels/avx512.c TARGET_DIRECTORY ferrule_static
                 PROPERTY COMPILE_DEFINITIONS FRL_CPU_SIMDE)
  else()
    add_level(avx512 ${avx512_flags})
  endif()
  add_level(avx512vbmi ${avx512_flags} -mavx512vbmi ON avx512)
elseif(FERRULE_AARCH64)
  add_level(neon)
  add_level(fp16 -march=armv8.2-a+fp16 ON neon)
  add_level(dotprod -march=armv8.2-a+dotprod ON neon)
  add_level(i8mm -march=armv8.2-a+dotprod+i8mm ON dotprod)
elseif(FERRULE_ARM_HARD_FLOAT)
  # This NEON takes subnormal floats for 0, so GCC uses it only for "unsafe" arithmetic. The other
  # liberties which that implies are taken back.
  set(flags -march=armv7-a -mfpu=neon)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND flags -funsafe-math-optimizations -fno-associative-math -fno-reciprocal-math
         -fsigned-zeros)
  endif()
  add_level(neon ${flags} ON portable)
endif()

choose_among(levels FERRULE_LEVELS ${known})
if(NOT levels)
  message(FATAL_ERROR "FERRULE_LEVELS must name at least one level")
endif()
foreach(name ${levels})
  while(name)
    string(TOUPPER ${name} upper)
    target_sources(ferrule_static PRIVATE levels/${name}.c)
    list(APPEND built FRL_CPU_WITH_${upper})
    set(name "${base_of_${name}}")
  endwhile()
endforeach()
set_property(SOURCE levels/detect.c TARGET_DIRECTORY ferrule_static
             APPEND PROPERTY COMPILE_DEFINITIONS ${built})
if(NOT FRL_CPU_WITH_PORTABLE IN_LIST built)
  target_sources(ferrule_static PRIVATE levels/portable_left_out.c)
endif()
if(FRL_CPU_WITH_AVX2 IN_LIST built)
  target_sources(ferrule_static PRIVATE levels/avx2_7_bit.c)
endif()
