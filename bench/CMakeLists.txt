add_library(ceiling MODULE ceiling.c)
target_include_directories(ceiling PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(ceiling PRIVATE -march=native -Wno-psabi)
