// Moves between tensors of query-key pairs, with any strides and type, and fragment order.

// A thread's 8 elements of an array in fragment order: [plane][owned tile][chunk][lane][8].
struct Piece {
  Plane plane;  // `outer` is past the last if there is no such piece
  int lane, first_owned, first_streamed;
  Offset within_plane, plane_pieces;

  // Blocks and threads follow the tensor's memory: if heads are innermost there, as they are in a
  // projection's output, neighbouring threads take neighbouring heads.
  DEVICE Piece(u32 block, const View& view, const Planes& planes, int tiles, int streamed) {
    const int chunks = round_up(streamed, kStep) / kChunk;
    const bool heads_inside = view.head < view.column && view.head < view.position;
    const int tile_threads = chunks * kWaveSize * planes.heads;
    u32 item =
        take(block, ceil_div(tile_threads, kHelperThreads)) * kHelperThreads + thread_index();
    const bool exists = item < static_cast<u32>(tile_threads);
    const int tile = take(block, tiles);
    plane = nth_plane(block, {planes.outers, planes.inners, planes.rows, 1}, false);
    if (heads_inside) plane.head = take(item, planes.heads);
    lane = take(item, kWaveSize);
    const int chunk = take(item, chunks);
    if (!heads_inside) plane.head = static_cast<int>(item);
    if (!exists) plane.outer = planes.outers;
    first_owned = tile * kOwned;
    first_streamed = chunk * kChunk;
    within_plane = (static_cast<Offset>(tile) * chunks + chunk) * kWaveSize + lane;
    plane_pieces = static_cast<Offset>(tiles) * chunks * kWaveSize;
  }

  DEVICE int owned(int i) const { return first_owned + owned_index(lane, owner_of(i)); }
  DEVICE int streamed(int i) const { return first_streamed + streamed_index(lane, i); }
  DEVICE Offset index(const Plane& of, const Planes& planes) const {
    return plane_number(of, planes) * plane_pieces + within_plane;
  }
};
