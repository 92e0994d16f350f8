// A GPU of several chiplets deals its blocks out to them in turn, and each has its own cache.
// Blocks that read the same memory must therefore not be launched as neighbours.
#include "templates/device/matrix.hpp"

// Renumbers `count` blocks so that those of one chiplet are neighbours.
DEVICE u32 chiplet_order(u32 block, u32 count, int chiplets) {
  const int chiplet = take(block, chiplets), longer = take(count, chiplets);
  return chiplet * count + smaller(chiplet, longer) + block;
}

// The same, but a chiplet gets only `run` neighbours at a time. Where some blocks have little to
// do, as those of masked rows have, every chiplet then gets its share of them.
DEVICE u32 chiplet_runs(u32 block, u32 count, int chiplets, u32 run) {
  const u32 first = block / chiplets / run * run * chiplets, left = count - first;
  const u32 round = left / chiplets >= run ? run * chiplets : left;
  return first + chiplet_order(block - first, round, chiplets);
}
