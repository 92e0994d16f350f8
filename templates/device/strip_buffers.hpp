// Only Hopper's warpgroups keep strips in shared memory. Elsewhere nothing calls these.
#include "templates/device/basics.hpp"

template <int kType, int kWidth, int kCopies>
struct LineBuffer {
  DEVICE explicit LineBuffer(char* /*memory*/) {}

  template <typename... Arguments>
  DEVICE void start(const Arguments&...) const;
  DEVICE void receive();
  template <typename Fragment>
  DEVICE void load(Fragment& to, int channel) const;
};

template <int kWidth>
struct PlaneBuffer {
  static constexpr int kBytes = 0;

  char* memory;

  template <typename... Arguments>
  DEVICE void start(const Arguments&...) const;
  template <typename Fragments>
  DEVICE void receive(Fragments& to) const;
  template <typename... Arguments>
  DEVICE void store(const Arguments&...) const;
};
