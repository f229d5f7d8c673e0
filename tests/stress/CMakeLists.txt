add_library(ledger STATIC ledger.c)
target_include_directories(ledger PUBLIC .)
target_link_libraries(ledger PUBLIC ferrule_static)

add_library(drive STATIC drive.c)
target_link_libraries(drive PUBLIC ledger)

# Programs that tests/python/runtime/test_stress.py gives models to.
add_executable(endurance endurance.c)
target_link_libraries(endurance PRIVATE drive)

# With its own copy of the arenas, in which every allocation goes to the allocator.
add_executable(faults faults.c ${PROJECT_SOURCE_DIR}/src/base/memory.c)
target_compile_definitions(faults PRIVATE FRL_SEPARATE_ALLOCATIONS)
target_link_libraries(faults PRIVATE drive)
target_link_options(faults PRIVATE -Wl,--wrap=malloc,--wrap=mmap64,--wrap=pthread_create)
