#pragma once

#include <cstddef>
#include <cstdint>

// What a handler needs of XLA's foreign function interface, versions 0.1 to 0.6. The layouts are
// those of xla/ffi/api/c_api.h, and tests/jax/mock_platform.cpp compares them with jaxlib's copy.
namespace attnjit::xla {

constexpr int kMajorVersion = 0, kOldestMinorVersion = 1, kNewestMinorVersion = 6;

constexpr int kMetadataExtension = 1;
constexpr int kExecuteStage = 3;
constexpr int kStringAttribute = 4;
constexpr int kInvalidArgument = 3, kFailedPrecondition = 9, kInternal = 13;
constexpr int kPred = 1, kS32 = 4, kU8 = 6, kF16 = 10, kF32 = 11, kBF16 = 16;

struct Failure;  // XLA makes and frees it
struct Context;

struct Extension {
  size_t struct_size;
  int type;
  Extension* next;
};

struct Version {
  size_t struct_size;
  Extension* extensions;
  int major, minor;
};

struct Metadata {
  size_t struct_size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct Buffer {
  size_t struct_size;
  Extension* extensions;
  int dtype;
  void* data;
  int64_t rank;
  const int64_t* extents;
};

struct Buffers {
  size_t struct_size;
  Extension* extensions;
  int64_t count;
  const int* kinds;  // buffers are the only kind
  const Buffer* const* buffers;
};

struct Text {
  const char* data;
  size_t size;
};

struct Attributes {
  size_t struct_size;
  Extension* extensions;
  int64_t count;
  const int* kinds;
  const Text* const* names;
  const void* const* values;
};

struct NewFailure {
  size_t struct_size;
  Extension* extensions;
  const char* message;
  int code;
};

template <typename Answer>
struct Query {
  size_t struct_size;
  Extension* extensions;
  Context* context;
  Answer answer;
};

struct Api {
  size_t struct_size;
  Extension* extensions;
  Version version;
  const void* internal;
  Failure* (*new_failure)(NewFailure*);
  void* before_stream[3];
  Failure* (*get_stream)(Query<void*>*);
  void* before_device[12];
  Failure* (*get_device)(Query<int32_t>*);
};

struct Frame {
  size_t struct_size;
  Extension* extensions;
  const Api* api;
  Context* context;
  int stage;
  Buffers operands, results;
  Attributes attributes;
};

}  // namespace attnjit::xla
