// Rings of stages in which every thread copies a share.
//
// A copy has two halves. `fetch` starts the reads: straight into shared memory where the hardware
// can, else into registers, which `commit` converts and writes out one stage's work later.
#include "templates/pipeline/ring.hpp"
#include "templates/pipeline/stage.hpp"

template <StageShape kShape, int kWhich>
struct TileCopy {
  using Tile = typename Stage<kShape>::template Tile<kWhich>;
  using Layout = typename Tile::Ref::Layout;
  using Source = Matrix<kShape.storage, kShape.dim, kShape.aligned>;
  using Numbers = Format<kShape.type, kShape.terms>;
  static constexpr bool kAsync = kShape.async();
  static constexpr int kThreadCount = kShape.threads, kRowCount = kShape.rows;

  // An item is 16 bytes of kCopyGroup positions. The second tile's go to the threads that have
  // fewer of the first's.
  static constexpr int kWidth = 16 / Source::kElementBytes;
  static constexpr int kPieces = round_up(kShape.dim, kMmaK) / kWidth;
  static constexpr int kRowItems = kShape.positions / kCopyGroup * kPieces;
  static constexpr int kItems = kRowCount * kRowItems, kRounds = ceil_div(kItems, kThreadCount);
  static constexpr int kFirstThread = kWhich * round_up(kItems, kWaveSize) % kThreadCount;

  // Whether a source points at the thread's own column. wgmma leaves no registers for that.
  static constexpr bool kSettled = kAsync && kWarpgroupWaves == 1;

  Source sources[kRounds];
  AlignedArray<kShape.storage, kWidth> held[kRounds][kCopyGroup];

  template <typename Visit>
  static DEVICE void each(Visit visit) {
    for_each_item<kItems, kThreadCount, kFirstThread>([&](int round, u32 item) LAMBDA {
      const u32 same_row = kRowItems % kThreadCount == 0 ? round * kThreadCount : item;
      visit(round, kRowCount == 1 ? 0 : static_cast<int>(same_row / kRowItems),
            static_cast<int>(item % kRowItems / kPieces * kCopyGroup),
            static_cast<int>(item % kPieces * kWidth));
    });
  }

  template <typename Rows>
  DEVICE void aim(const View& view, const BatchIndex& batch, const Rows& route) {
#pragma unroll
    for (Source& source : sources) source = Source(view, batch);
    each([&](int round, int row, int /*position*/, int dim) LAMBDA {
      Source& source = sources[round];
      if (kRowCount > 1) source.data = Source(view, route.batch_of(batch, row)).data;
      if (kSettled) source.data = settled(source.address(0, Source::has(dim) ? dim : 0));
    });
  }

  template <typename Rows>
  DEVICE void next_rows(const View& view, const Rows& route) {
    each([&](int round, int row, int /*position*/, int /*dim*/) LAMBDA {
      if (route.has_row(row)) sources[round].data += view.row * kRowCount * Source::kElementBytes;
    });
  }

  // Positions past the length repeat the last one.
  DEVICE void fetch([[maybe_unused]] char* stage, int first, const StageSources& from) {
    each([&](int round, [[maybe_unused]] int row, int position, int dim) LAMBDA {
#pragma unroll
      for (int p = 0; p < kCopyGroup; ++p) {
        const int wanted = first + position + p;
        const int at = from.even ? wanted : smaller(wanted, from.length - 1);
        if constexpr (kAsync) {
          const bool read = Source::has(dim);
          copy_async(stage + Tile::kOffset + row * Tile::kRowBytes + Layout::offset(position, dim),
                     sources[round].address(at, kSettled || !read ? 0 : dim), read);
        } else {
          held[round][p].assign(sources[round].template load<kWidth>(at, dim));
        }
      }
    });
  }

  DEVICE void commit(char* stage) const {
    each([&](int round, int row, int position, int dim) LAMBDA {
      constexpr int kWords = kWidth / 2;
      u32 words[Numbers::kTerms][kCopyGroup][kWords];
#pragma unroll
      for (int i = 0; i < kCopyGroup * kWords; ++i) {
        u32 pairs[Numbers::kTerms];
        Numbers::split(pairs, held[round][i / kWords], i % kWords);
#pragma unroll
        for (int t = 0; t < Numbers::kTerms; ++t) words[t][i / kWords][i % kWords] = pairs[t];
      }
#pragma unroll
      for (int t = 0; t < Numbers::kTerms; ++t) {
        Layout::store(stage + Tile::kOffset + row * Tile::kRowBytes + t * Tile::Ref::kTermBytes,
                      position, dim, words[t]);
      }
    });
  }
};

// A Ring's source: both tiles and the vectors of one stage after another.
template <StageShape kShape, bool kPersistent>
struct StageCopy {
  using Slot = Stage<kShape>;
  static constexpr bool kAsync = kShape.async();
  static constexpr int kBytes = Slot::kBytes, kQuads = Slot::kPositions / 4;
  static constexpr int kRowCount = kShape.rows, kVectors = Slot::kVectors > 0 ? Slot::kVectors : 1;
  static constexpr int kVectorItems = kRowCount * Slot::kVectors * kQuads;
  static constexpr int kVectorRounds = kVectorItems / kShape.threads + 1;

  StageSources from;
  Route<kRowCount, Slot::kPositions> route;
  TileCopy<kShape, 0> first;
  TileCopy<kShape, 1> second;
  const float* vectors[kVectorRounds];
  Words<4> held[kVectorRounds];

  // Calls visit(round, row, item) for the thread's quads of the vectors.
  template <typename Visit>
  static DEVICE void each_quad(Visit visit) {
    for_each_item<kVectorItems, kShape.threads>([&](int round, u32 item) LAMBDA {
      visit(round, static_cast<int>(item / kQuads / kVectors), item);
    });
  }

  DEVICE StageCopy(char* shared, const StageSources& sources, const BatchIndex& batch, int rows)
      : from(sources), route{rows} {
    Slot::prepare(shared);
    first.aim(from.first, batch, route);
    second.aim(from.second, batch, route);
    each_quad([&](int round, int row, u32 item) LAMBDA {
      vectors[round] = from.vector(route.batch_of(batch, row), kVectors, item / kQuads % kVectors);
    });
  }

  // A fetch into registers goes on past the end, from the start again: behind a branch, the
  // compiler would wait for it at once.
  DEVICE void fetch(char* stage) {
    if (kAsync && route.done()) return;
    first.fetch(stage, route.position, from);
    second.fetch(stage, route.position, from);
    each_quad([&](int round, int /*row*/, u32 item) LAMBDA {
      const int wanted = route.position + static_cast<int>(item % kQuads) * 4;
      const float* quad = vectors[round] + smaller(wanted, from.padded_length - 4);
      if constexpr (kAsync) {
        copy_async(stage + Slot::kVectorsOffset + item * 16, quad, true);
      } else {
        load_global(held[round], quad);
      }
    });
    if (route.advance(from.length) && kPersistent) next_rows();
  }

  DEVICE void next_rows() {
    first.next_rows(from.first, route);
    second.next_rows(from.second, route);
    each_quad([&](int round, int row, u32 /*item*/) LAMBDA {
      if (route.has_row(row)) vectors[round] += kRowCount * from.vector_row_stride(kVectors);
    });
  }

  DEVICE void commit(char* stage) const {
    first.commit(stage);
    second.commit(stage);
    each_quad([&](int round, int /*row*/, u32 item) LAMBDA {
      reinterpret_cast<Words<4>*>(stage + Slot::kVectorsOffset)[item].assign(held[round]);
    });
  }
};

template <StageShape kShape, bool kPersistent, Copy kHow>
struct StageRing {
  Ring<StageCopy<kShape, kPersistent>, kShape.stages> ring;

  DEVICE StageRing(char* memory, const StageSources& sources, const BatchIndex& batch, int rows)
      : ring(memory, memory, sources, batch, rows) {}

  template <typename Work>
  DEVICE void next_stage(Work work) {
    work(Stage<kShape>{ring.receive()});
    ring.advance();
  }
};
