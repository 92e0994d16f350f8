// Only AMD's lanes, which own one position each, trade them to read and write planes more widely.
template <int kPositions>
struct Planes;
