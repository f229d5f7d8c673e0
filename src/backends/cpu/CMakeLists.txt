option(FERRULE_SIMDE "For tests: run the AVX-512 kernels on AVX2, slowly, through SIMDe" OFF)

file(GLOB cpu_sources CONFIGURE_DEPENDS *.c fusion/*.c indexing/*.c layers/*.c levels/detect.c
     product/*.c product/formats/*.c scheduling/*.c windows/*.c)
target_sources(ferrule_static PRIVATE ${cpu_sources})

# Each level is the kernels compiled once more, with its own vector layer and flags.
function(add_level name)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/levels/${name}.c)
  target_sources(ferrule_static PRIVATE ${source})
  # Vectors never cross a function's boundary, so GCC's notes on how they would are noise. It moves
  # a conversion to float out of a loop only if that cannot trap.
  set_source_files_properties(${source} TARGET_DIRECTORY ferrule_static
                              PROPERTIES COMPILE_OPTIONS "-Wno-psabi;-fno-trapping-math;${ARGN}")
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" FERRULE_X86_64)
check_symbol_exists(__aarch64__ "" FERRULE_AARCH64)
check_symbol_exists(__ARM_PCS_VFP "" FERRULE_ARM_HARD_FLOAT)

add_level(portable)
if(FERRULE_X86_64)
  # Without the last, GCC copies and spills the sums of the inner loops.
  set(flags -mavx2 -mfma -mf16c -mbmi2 $<$<C_COMPILER_ID:GNU>:-fno-tree-coalesce-vars>)
  add_level(avx2 ${flags})
  add_level(avxvnni ${flags} -mavxvnni)
  set(avx512_flags ${flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  add_level(avx512vbmi ${avx512_flags} -mavx512vbmi)
  if(FERRULE_SIMDE)
    add_level(avx512 ${flags} -I${PROJECT_SOURCE_DIR}/tests/kernels/simde)
    set_property(SOURCE levels/detect.c levels/avx512.c TARGET_DIRECTORY ferrule_static
                 PROPERTY COMPILE_DEFINITIONS FRL_CPU_SIMDE)
  else()
    add_level(avx512 ${avx512_flags})
  endif()
elseif(FERRULE_AARCH64)
  add_level(neon)
  add_level(fp16 -march=armv8.2-a+fp16)
  add_level(dotprod -march=armv8.2-a+dotprod)
  add_level(i8mm -march=armv8.2-a+dotprod+i8mm)
elseif(FERRULE_ARM_HARD_FLOAT)
  # This NEON takes subnormal floats for 0, so GCC uses it only for "unsafe" arithmetic. The other
  # liberties which that implies are taken back.
  set(flags -march=armv7-a -mfpu=neon)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND flags -funsafe-math-optimizations -fno-associative-math -fno-reciprocal-math
         -fsigned-zeros)
  endif()
  add_level(neon ${flags})
  set_property(SOURCE levels/detect.c TARGET_DIRECTORY ferrule_static
               PROPERTY COMPILE_DEFINITIONS FRL_CPU_ARM32_NEON)
endif()
