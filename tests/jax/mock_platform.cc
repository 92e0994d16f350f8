// Makes XLA's CPU runtime pass for a GPU's, which has streams. The tests compile this against
// jaxlib's own header, and so also check attnjit's copy of its structs.
#include <cstddef>
#include <mutex>

#include "runtime/xla/ffi.hpp"
#include "xla/ffi/api/c_api.h"

using namespace attnjit::xla;

#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs::theirs))

SAME_FIELD(Extension, type, XLA_FFI_InternalExtension, type);
SAME_FIELD(Version, major, XLA_FFI_Api_Version, major_version);
SAME_FIELD(Version, minor, XLA_FFI_Api_Version, minor_version);
SAME_FIELD(Metadata, version, XLA_FFI_Metadata, api_version);
SAME_FIELD(Metadata, traits, XLA_FFI_Metadata, traits);
SAME_FIELD(MetadataExtension, metadata, XLA_FFI_Metadata_Extension, metadata);
SAME_FIELD(Buffer, dtype, XLA_FFI_Buffer, dtype);
SAME_FIELD(Buffer, data, XLA_FFI_Buffer, data);
SAME_FIELD(Buffer, rank, XLA_FFI_Buffer, rank);
SAME_FIELD(Buffer, extents, XLA_FFI_Buffer, dims);
SAME_FIELD(Buffers, count, XLA_FFI_Args, size);
SAME_FIELD(Buffers, buffers, XLA_FFI_Args, args);
SAME_FIELD(Buffers, count, XLA_FFI_Rets, size);
SAME_FIELD(Buffers, buffers, XLA_FFI_Rets, rets);
SAME_FIELD(Text, data, XLA_FFI_ByteSpan, ptr);
SAME_FIELD(Text, size, XLA_FFI_ByteSpan, len);
SAME_FIELD(Attributes, count, XLA_FFI_Attrs, size);
SAME_FIELD(Attributes, kinds, XLA_FFI_Attrs, types);
SAME_FIELD(Attributes, values, XLA_FFI_Attrs, attrs);
SAME_FIELD(NewFailure, message, XLA_FFI_Error_Create_Args, message);
SAME_FIELD(NewFailure, code, XLA_FFI_Error_Create_Args, errc);
SAME_FIELD(Query<void*>, context, XLA_FFI_Stream_Get_Args, ctx);
SAME_FIELD(Query<void*>, answer, XLA_FFI_Stream_Get_Args, stream);
SAME_FIELD(Query<int32_t>, context, XLA_FFI_DeviceOrdinal_Get_Args, ctx);
SAME_FIELD(Query<int32_t>, answer, XLA_FFI_DeviceOrdinal_Get_Args, device_ordinal);
SAME_FIELD(Api, version, XLA_FFI_Api, api_version);
SAME_FIELD(Api, new_failure, XLA_FFI_Api, XLA_FFI_Error_Create);
SAME_FIELD(Api, get_stream, XLA_FFI_Api, XLA_FFI_Stream_Get);
SAME_FIELD(Api, get_device, XLA_FFI_Api, XLA_FFI_DeviceOrdinal_Get);
SAME_FIELD(Frame, extensions, XLA_FFI_CallFrame, extension_start);
SAME_FIELD(Frame, api, XLA_FFI_CallFrame, api);
SAME_FIELD(Frame, context, XLA_FFI_CallFrame, ctx);
SAME_FIELD(Frame, stage, XLA_FFI_CallFrame, stage);
SAME_FIELD(Frame, operands, XLA_FFI_CallFrame, args);
SAME_FIELD(Frame, results, XLA_FFI_CallFrame, rets);
SAME_FIELD(Frame, attributes, XLA_FFI_CallFrame, attrs);

static_assert(kMajorVersion == XLA_FFI_API_MAJOR);
static_assert(kMetadataExtension == XLA_FFI_Extension_Metadata);
static_assert(kExecuteStage == XLA_FFI_ExecutionStage_EXECUTE);
static_assert(kStringAttribute == XLA_FFI_AttrType_STRING);
static_assert(kInvalidArgument == XLA_FFI_Error_Code_INVALID_ARGUMENT &&
              kFailedPrecondition == XLA_FFI_Error_Code_FAILED_PRECONDITION &&
              kInternal == XLA_FFI_Error_Code_INTERNAL);
static_assert(kPred == XLA_FFI_DataType_PRED && kS32 == XLA_FFI_DataType_S32 &&
              kU8 == XLA_FFI_DataType_U8 && kF16 == XLA_FFI_DataType_F16 &&
              kF32 == XLA_FFI_DataType_F32 && kBF16 == XLA_FFI_DataType_BF16);

extern "C" {

XLA_FFI_Handler* real_handler = nullptr;
int major_version = XLA_FFI_API_MAJOR;
char streams[2];  // one for each device

// Registered for the CPU in the real handler's place.
XLA_FFI_Error* mock_handler(XLA_FFI_CallFrame* frame) {
  static std::mutex one_at_a_time;  // as the simulator needs
  static const XLA_FFI_Api* real_api;
  const std::lock_guard lock(one_at_a_time);
  if (frame->api == nullptr) return real_handler(frame);
  XLA_FFI_Api api = *(real_api = frame->api);
  api.api_version.major_version = major_version;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* stream) {
    XLA_FFI_DeviceOrdinal_Get_Args device{sizeof device, nullptr, stream->ctx, 0};
    XLA_FFI_Error* error = real_api->XLA_FFI_DeviceOrdinal_Get(&device);
    stream->stream = &streams[device.device_ordinal];
    return error;
  };
  XLA_FFI_CallFrame changed = *frame;
  changed.api = &api;
  return real_handler(&changed);
}
}
