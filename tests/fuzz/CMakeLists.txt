# Each file here is a libFuzzer target, which scripts/fuzz.py runs.
file(GLOB_RECURSE parts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/*.c)
add_library(cli_parts STATIC ${parts})
target_include_directories(cli_parts PUBLIC ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(cli_parts PUBLIC ferrule_static)

add_custom_target(fuzzers)
foreach(name model cache npy wav text)
  add_executable(fuzz_${name} ${name}.c)
  target_compile_definitions(fuzz_${name} PRIVATE DEMO="${PROJECT_SOURCE_DIR}/demo")
  target_link_libraries(fuzz_${name} PRIVATE drive cli_parts)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
