# Each file here is a libFuzzer target.
foreach(name model)
  add_executable(fuzz_${name} ${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE drive)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
