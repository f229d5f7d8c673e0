add_library(ceiling MODULE ceiling.c)
target_include_directories(ceiling PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(ceiling PRIVATE -march=native -Wno-psabi)

if(TARGET test_dropin_corpus)
  add_library(peer_runs MODULE ../tests/c/peer_runs.c)
  target_link_libraries(peer_runs PRIVATE test_support dropin_tflite dropin_onnxruntime)
  target_link_options(peer_runs PRIVATE -Wl,--exclude-libs,ALL)
endif()
