// A panel of weights: the image of a tile in shared memory.
#include <arch/products>

using PanelRef = SharedRef<panel_shape(kArch)>;
using PanelSums = AccumulatorTile<1, kPanel>;
using PanelOperand = OperandTile<Format<kF16, 1>, 1, kPanel>;
constexpr int kPanelBytes = PanelRef::kTermBytes, kPanelUnits = kPanelBytes / 16;

struct PanelSequence {
  const char* panels;
  int count, rounds;
};
