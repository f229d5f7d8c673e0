# A project of its own, against an installed Ferrule:
#
#     cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=/where/it/was/installed
#     cmake --build build/examples
cmake_minimum_required(VERSION 3.18)
project(ferrule_examples LANGUAGES C)

find_package(ferrule 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE ferrule::ferrule)

add_executable(custom_operator custom_operator.c)
target_link_libraries(custom_operator PRIVATE ferrule::ferrule)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE ferrule::ferrule)

add_executable(faces faces.c)
target_compile_definitions(faces PRIVATE _GNU_SOURCE)
target_link_libraries(faces PRIVATE ferrule::ferrule m)

add_executable(detect detect.c)
target_link_libraries(detect PRIVATE ferrule::ferrule_static Threads::Threads)
