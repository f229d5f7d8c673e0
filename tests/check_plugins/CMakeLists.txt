# One backend with faults to choose from, on host memory and on memory that must be mapped.
foreach(name planted planted_device)
  add_library(${name} MODULE planted.c)
  target_link_libraries(${name} PRIVATE ferrule m)
  target_compile_options(${name} PRIVATE -fno-sanitize=all) # its faults are for the kit to find
endforeach()
target_sources(planted_device PRIVATE device_memory.c)
target_compile_definitions(planted_device PRIVATE DEVICE_MEMORY)

# The cpu backend with a fault in one layer, for `ferrule compare` to find.
add_library(faulty MODULE faulty.c)
target_link_libraries(faulty PRIVATE ferrule)
