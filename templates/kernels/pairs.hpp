// Moves between tensors of query-key pairs, with any strides and type, and fragment order.

// A thread's elements of an array in fragment order, [plane][owned tile][chunk][lane][8]: those
// that one lane holds in one step.
struct Piece {
  static constexpr int kChunks = kStep / kChunk, kElements = kChunks * 8;

  Plane plane;  // `outer` is past the last if there is no such piece
  int lane, first_owned, first_streamed;
  Offset within_plane, plane_runs;

  // Blocks and threads follow the tensor's memory: if heads are innermost there, as they are in a
  // projection's output, neighbouring threads take neighbouring heads.
  DEVICE Piece(u32 block, const View& view, const Planes& planes, int tiles, int streamed) {
    const int steps = ceil_div(streamed, kStep);
    const bool heads_inside = view.head < view.column && view.head < view.position;
    const int tile_threads = steps * kWaveSize * planes.heads;
    u32 item =
        take(block, ceil_div(tile_threads, kHelperThreads)) * kHelperThreads + thread_index();
    const bool exists = item < static_cast<u32>(tile_threads);
    const int tile = take(block, tiles);
    plane = nth_plane(block, {planes.outers, planes.inners, planes.rows, 1}, false);
    if (heads_inside) plane.head = take(item, planes.heads);
    lane = take(item, kWaveSize);
    const int step = heads_inside ? static_cast<int>(item) : take(item, steps);
    if (!heads_inside) plane.head = static_cast<int>(item);
    if (!exists) plane.outer = planes.outers;
    first_owned = tile * kOwned;
    first_streamed = step * kStep;
    within_plane = (static_cast<Offset>(tile) * steps + step) * kChunks * kWaveSize + lane;
    plane_runs = static_cast<Offset>(tiles) * steps * kChunks * kWaveSize;
  }

  DEVICE int owned(int i) const { return first_owned + owned_index(lane, owner_of(i % 8)); }
  DEVICE int streamed(int i) const {
    return first_streamed + i / 8 * kChunk + streamed_index(lane, i % 8);
  }

  // The index of a chunk's run of 8.
  DEVICE Offset run(int chunk, const Plane& of, const Planes& planes) const {
    return plane_number(of, planes) * plane_runs + within_plane + chunk * kWaveSize;
  }
};
