// Turns XLA's custom calls into calls of the C API. attnjit.h describes their attribute.
#include <attnjit/attnjit.h>

#include <array>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <string_view>

#include "ffi.hpp"
#include "runtime/api/boundary.hpp"
#include "templates/operation.hpp"

namespace attnjit::xla {
namespace {

std::atomic<attnjit_runtime*> serving_runtime;

DLDataType type_of(const Buffer& buffer) {
  constexpr uint8_t kBool = 6;  // kDLBool, which DLPack before 0.8 does not name
  constexpr std::pair<int, DLDataType> kKnown[] = {
      {kPred, {kBool, 8, 1}},    {kS32, {kDLInt, 32, 1}},   {kU8, {kDLUInt, 8, 1}},
      {kF16, {kDLFloat, 16, 1}}, {kF32, {kDLFloat, 32, 1}}, {kBF16, {kDLBfloat, 16, 1}}};
  for (const auto& [code, type] : kKnown) {
    if (buffer.dtype == code) return type;
  }
  fail(ErrorCode::kUnsupported, "no operation takes XLA's element type {}", buffer.dtype);
}

// A custom call as the C API takes it. It allocates nothing.
class CustomCall {
 public:
  CustomCall(const Frame& frame, DLDevice device) : frame_(frame), device_(device) {
    const Attributes& attributes = frame.attributes;
    if (attributes.count != 1 || attributes.kinds[0] != kStringAttribute)
      fail(ErrorCode::kInvalidArgument, "a custom call needs one attribute, a string");
    const auto* text = static_cast<const Text*>(attributes.values[0]);
    if (text->size >= words_.size())
      fail(ErrorCode::kInvalidArgument, "a custom call's attribute has {} bytes", text->size);
    char* end = std::copy_n(text->data, text->size, words_.data());
    *end = '\0';
    std::replace(words_.data(), end, ' ', '\0');
    for (char* word = words_.data(); word < end;) {
      char* next = word + std::strlen(word) + 1;
      if (word != words_.data()) add(word);
      word = next;
    }
    if (frame.results.count == 0 || call_.tensor_count + 1 != buffer_count()) refuse_count();
  }

  attnjit_status run(void* stream) const {
    if (words_[0] == '\0') return ATTNJIT_OK;
    const Buffer& workspace = buffer(buffer_count() - 1);
    if (workspace.dtype != kU8 || workspace.rank != 1)
      fail(ErrorCode::kInvalidArgument, "a custom call's last result must be a vector of bytes");
    return attnjit_call_run(serving_runtime, &call_, workspace.data, workspace.extents[0], stream);
  }

 private:
  struct View {
    DLTensor tensor;
    int64_t shape[ATTNJIT_MAX_RANK], strides[ATTNJIT_MAX_RANK];
  };

  size_t buffer_count() const { return frame_.operands.count + frame_.results.count; }

  const Buffer& buffer(size_t index) const {
    const size_t operands = frame_.operands.count;
    return *(index < operands ? frame_.operands.buffers[index]
                              : frame_.results.buffers[index - operands]);
  }

  [[noreturn]] void refuse_count() const {
    fail(ErrorCode::kInvalidArgument,
         "a custom call has {} buffers, but needs one for each tensor and a workspace",
         buffer_count());
  }

  void add(char* word) {
    char* sign = word + std::strcspn(word, ":=");
    const char kind = std::exchange(*sign, '\0');
    if (kind == ':') return add_tensor(word, sign + 1);
    const std::string_view digits = kind == '=' ? sign + 1 : "";
    double value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc() || end != digits.end() || call_.scalar_count == scalars_.size())
      fail(ErrorCode::kInvalidArgument, "a custom call cannot take '{}' as a scalar", word);
    if (std::string_view(word) != "precision") {
      scalars_[call_.scalar_count++] = {word, value};
    } else if (digits.size() == 1 && digits[0] - '0' <= ATTNJIT_PRECISION_TF32) {
      call_.precision = static_cast<attnjit_precision>(digits[0] - '0');
    } else {
      fail(ErrorCode::kInvalidArgument, "precision is {}, which is no attnjit_precision", value);
    }
  }

  void add_tensor(const char* name, std::string_view order) {
    constexpr std::string_view kAxes = "01234567";
    static_assert(kAxes.size() == ATTNJIT_MAX_RANK);
    const size_t index = call_.tensor_count++;
    if (index >= std::min(buffer_count(), views_.size())) refuse_count();
    const Buffer& from = buffer(index);
    if (std::ssize(order) != from.rank ||
        !std::ranges::is_permutation(order, kAxes.substr(0, order.size()))) {
      fail(ErrorCode::kInvalidArgument, "'{}' is no order for the {} dimensions of {}", order,
           from.rank, name);
    }
    View& view = views_[index];
    for (int64_t i = from.rank - 1, stride = 1; i >= 0; stride *= from.extents[i--]) {
      view.shape[order[i] - '0'] = from.extents[i];
      view.strides[order[i] - '0'] = stride;
    }
    const auto rank = static_cast<int32_t>(from.rank);
    view.tensor = {from.data, device_, rank, type_of(from), view.shape, view.strides, 0};
    tensors_[index] = {name, &view.tensor};
  }

  const Frame& frame_;
  DLDevice device_;
  std::array<char, 4096> words_;
  std::array<View, templates::kMaxTensors> views_;
  std::array<attnjit_tensor, templates::kMaxTensors> tensors_;
  std::array<attnjit_scalar, templates::kMaxScalars> scalars_;
  attnjit_call call_{sizeof call_, words_.data(), tensors_.data(), 0, scalars_.data()};
};

Failure* failure(const Api& api, int code, const char* message) {
  NewFailure arguments{offsetof(NewFailure, code) + sizeof code, nullptr, message, code};
  return api.new_failure(&arguments);
}

// XLA asks this as a handler is registered, and refuses a version that it does not serve. At its
// oldest it gives no `api` here.
Failure* introduce(const Api* api, Metadata& metadata) {
  const int minor = api != nullptr ? api->version.minor : kOldestMinorVersion;
  if (api != nullptr && api->version.major != kMajorVersion)
    return failure(*api, kFailedPrecondition, "attnjit does not know this version of XLA's FFI");
  metadata.version = {sizeof(Version), nullptr, kMajorVersion,
                      std::clamp(minor, kOldestMinorVersion, kNewestMinorVersion)};
  // Not for command buffers: a call's launches may change, and graphs are not safe on ROCm.
  metadata.traits = 0;
  return nullptr;
}

template <DLDeviceType kPlatform>
Failure* handle(const Frame* frame) noexcept {
  if (Extension* asked = frame->extensions; asked != nullptr && asked->type == kMetadataExtension)
    return introduce(frame->api, *reinterpret_cast<MetadataExtension*>(asked)->metadata);
  const Api& api = *frame->api;
  if (api.struct_size < sizeof api || frame->struct_size < sizeof *frame)
    return failure(api, kFailedPrecondition, "attnjit needs a newer XLA, as of JAX 0.6");
  if (frame->stage != kExecuteStage)
    return failure(api, kFailedPrecondition, "attnjit's handler is for XLA's execute stage");

  Query<void*> stream{sizeof stream, nullptr, frame->context};
  Query<int32_t> device{offsetof(Query<int32_t>, answer) + sizeof(int32_t), nullptr,
                        frame->context};
  if (Failure* failed = api.get_stream(&stream)) return failed;
  if (Failure* failed = api.get_device(&device)) return failed;

  attnjit_status ran = ATTNJIT_OK;
  const attnjit_status read = runtime::guarded(
      [&] { ran = CustomCall(*frame, {kPlatform, device.answer}).run(stream.answer); });
  const attnjit_status status = read != ATTNJIT_OK ? read : ran;
  if (status == ATTNJIT_OK) return nullptr;
  std::array<char, 2048> message{};
  std::snprintf(message.data(), message.size(), "attnjit: %s", attnjit_last_error());
  return failure(api, status == ATTNJIT_INVALID_ARGUMENT ? kInvalidArgument : kInternal,
                 message.data());
}

}  // namespace
}  // namespace attnjit::xla

attnjit_status attnjit_xla_handler(attnjit_runtime* runtime, DLDeviceType platform,
                                   void** handler) {
  using namespace attnjit;
  return runtime::guarded([&] {
    if (platform != kDLROCM && platform != kDLCUDA)
      fail(ErrorCode::kUnsupported, "XLA's handlers are for kDLROCM and kDLCUDA");
    runtime::required(handler, "handler");
    xla::serving_runtime = runtime::required(runtime, "runtime");
    *handler =
        reinterpret_cast<void*>(platform == kDLROCM ? xla::handle<kDLROCM> : xla::handle<kDLCUDA>);
  });
}
