attnjit_test(kernels USES attnjit_simulator)

# Each new kernel costs a quarter of a second to build, so most cases run generic variants.
function(simulated target name)
  add_test(NAME "kernels: ${target} ${name}" COMMAND simulate ${target} ${ARGN})
  set_tests_properties("kernels: ${target} ${name}" PROPERTIES TIMEOUT 900)
endfunction()

set(seed 4)
foreach(target gfx942 gfx1100 gfx1201 sm_80 sm_90)
  simulated(${target} "forward" --skip backward)
  if(target MATCHES "gfx942|sm_90")
    simulated(${target} "backward" backward)
  else()
    # The groups that reach into the architecture layer.
    simulated(${target} "backward" backward/length backward/model/triangle backward/model/atom-local
      backward/dtype/fp16 backward/gate backward/nan backward/masked/184 --skip many-rows)
  endif()
  simulated(${target} "exact variants give the generic bits" --variants both
    length/64 length/76 length/33x130 logits/shifted-by-query/bf16 dtype/fp16/many-rows
    triangle_attention/tokens/17 --skip backward/length/64 --skip backward/dtype)
  math(EXPR last "${seed} + 1")
  simulated(${target} "random cases" --random ${seed} ${last})
  math(EXPR seed "${last} + 1")
endforeach()
set_tests_properties("kernels: sm_80 forward" "kernels: sm_80 backward" PROPERTIES LABELS slow)

simulated(gfx1030 "vector path"
  length/17 length/76 dtype/fp16 dim/20 gate/fp32 fully-masked/bf16/-1e+09 --skip many-rows)
simulated(gfx906 "vector path in waves of 64" length/65 --skip many-rows)
simulated(gfx908 "its own product" length/65 dtype/fp32 transition/tokens/1 --skip many-rows)
# candidates_test.cpp has AMD's tiles.
simulated(sm_90 "every tuned tile gives the same bits" --tiles length/65/many-rows --skip backward)
foreach(target gfx942 sm_90)
  simulated(${target} "offsets past 2^31" --tier large far-rows far-keys --skip many-rows)
endforeach()
simulated(gfx950 "its own product" length/76 length/65/many-rows dtype/fp16 dtype/fp32 padding/many-rows)
simulated(gfx90a "subnormal float16 is flushed" dtype/fp16 small-gradient masked/184/fp16 tf32/gate
  logits/wide/fp16 --tier default --skip many-rows)
simulated(sm_90 "NVRTC before 12.5" --old-nvrtc length/129 length/70x1100/bf16 length/65/many-rows
  dtype/fp16 tf32/dim-48 padding/bf16 --skip backward/tf32)
foreach(target gfx90a gfx950 gfx1030)
  simulated(${target} "atoms" atom_transformer/full/outlier)
endforeach()
simulated(sm_90 "atoms with NVRTC before 12.5" --old-nvrtc atom_transformer/tf32/outlier)
simulated(gfx1030 "pair layers" tokens/17)
simulated(gfx950 "pair layers" tokens/17 width/64x128)
simulated(gfx90a "pair layers" values/outlier values/small-weights)
simulated(sm_90 "pair layers with NVRTC before 12.5" --old-nvrtc tokens/17)
simulated(sm_90 "every tuned tile of a pair layer gives the same bits" --tiles in-place/bf16)
foreach(target gfx950 gfx1030)
  simulated(${target} "projections of rows" pair_bias/blocks outer_product_mean/tf32/large
    pair_weighted_average/tf32/large)
endforeach()
simulated(gfx90a "projections of rows keep their smaller terms" outer_product_mean/full/outlier
  pair_weighted_average/full/outlier)
simulated(sm_80 "every tuned tile of a projection gives the same bits" --tiles pair_bias/one-block
  outer_product_mean/tf32/padding)
simulated(gfx950 "products" gemm/plain gemm/full/linear diffusion_transformer/tf32/stack)
simulated(gfx90a "products with subnormal float16 flushed" gemm/full gemm/tf32/outlier
  diffusion_transformer/tf32/small-weights diffusion_transformer/full)
simulated(gfx1030 "products" gemm/plain/tn gemm/full/tiny)
simulated(sm_90 "every tuned tile of a product gives the same bits"
  --tiles gemm/plain/nt gemm/full/linear)
simulated(sm_90 "persistent blocks" --tier default --variants exact persistent/shifted persistent/fp16
  persistent/bf16)
simulated(gfx1201 "persistent blocks" --tier default persistent/bf16)

# A sample of the presets' kernels, through the real compilers.
# docs/internals/testing.md has the full check.
add_executable(spills spills.cpp)
target_link_libraries(spills PRIVATE attnjit_presets attnjit_runtime attnjit_checks)
add_dependencies(spills attnjit_worker)

function(compiled target)
  cmake_path(GET ARGV1 STEM preset)
  set(name "kernels: ${target} compiles ${preset} within its limits")
  add_test(NAME ${name} COMMAND spills ${target} -j 1 ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT "ATTNJIT_CACHE_DIR=${PROJECT_BINARY_DIR}/compiled;ATTNJIT_BUNDLES=")
endfunction()

compiled(gfx942 openfold3 --every 5 --backward --dtype bf16)
compiled(gfx942 ${CMAKE_CURRENT_SOURCE_DIR}/candidates.yaml --candidates --kernel trimul_factors)
foreach(target gfx90a gfx1100 gfx1201)
  compiled(${target} openfold3 --every 5)
endforeach()
foreach(target gfx908 gfx1030 gfx1151 sm_80 sm_90 sm_120)
  compiled(${target} tiny-openfold --every 7 --dtype bf16)
endforeach()
foreach(target gfx1100 gfx1201)
  compiled(${target} ${CMAKE_CURRENT_SOURCE_DIR}/widest-layers.yaml)
endforeach()
foreach(target gfx942 sm_90)
  compiled(${target} ${CMAKE_CURRENT_SOURCE_DIR}/products.yaml --every 3)
endforeach()
foreach(target gfx942 gfx1100 gfx1201 sm_90)
  compiled(${target} ${CMAKE_CURRENT_SOURCE_DIR}/atoms.yaml)
endforeach()
# Here trimul's update spills 328 bytes a thread.
compiled(sm_90 ${CMAKE_CURRENT_SOURCE_DIR}/widest-layers.yaml --allow-scratch 384)

# NVRTC refuses some code that the simulator's compiler takes.
add_test(NAME "kernels: NVRTC compiles the GEMM's cases"
  COMMAND attnjit_cli selftest --compile-for sm_80 --tier small --filter gemm -j 1
    --cache-dir ${PROJECT_BINARY_DIR}/compiled)

include(Pytest)
attnjit_pytest(kernels)
