# ./run builds the fuzzers with clang. This keeps them compiling, and known to clang-tidy.
add_library(bundle_fuzzer OBJECT bundle_fuzzer.cpp)
target_compile_options(bundle_fuzzer PRIVATE -O0)
target_link_libraries(bundle_fuzzer PRIVATE attnjit_cache)
