# Needs no cmocka, so that it builds with a bare cross compiler and runs under an emulator.
file(GLOB kernel_checks CONFIGURE_DEPENDS *.c)
add_executable(check_kernels ${kernel_checks})
target_link_libraries(check_kernels PRIVATE ferrule_static)
add_test(NAME kernels COMMAND check_kernels)
