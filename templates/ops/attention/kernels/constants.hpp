// The configuration as plain constants.
#include "templates/device/matrix.hpp"
#include "templates/ops/attention/kernels/config.hpp"

// The generator defines kConfig here.
#include <configuration>

constexpr int kStorage = kConfig.storage, kTerms = kConfig.terms, kHeadDim = kConfig.head_dim;
constexpr int kHelperWaves = kHelperThreads / kWaveSize;
constexpr bool kConverts = kConfig.converts();

// A matrix of q, or of a tensor like it.
using HeadMatrix = Matrix<kStorage, kHeadDim, kConfig.aligned>;

DEVICE int query_count(const Args& args) { return size_or(kFixedQueries, args.queries); }
DEVICE int key_count(const Args& args) { return size_or(kFixedKeys, args.keys); }
