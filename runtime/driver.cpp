#include "runtime/driver.hpp"
#include "templates/operation.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace attnjit::runtime {
namespace {

// Set before the drivers' own exit handlers run, because it is registered after them. A host's
// static object may release its handles later still.
std::atomic<bool> exiting;

// Statuses of both drivers. HIP and CUDA number them alike.
constexpr int kInvalidValue = 1, kOutOfMemory = 2, kNotReady = 600;

// Invalid value, image, kernel file or source; no binary for the GPU; no PTX compiler, or too old a
// one; failed link; missing symbol; not supported.
bool blames_the_code(int status) {
  constexpr int kStatuses[] = {kInvalidValue, 200, 209, 218, 221, 222, 300, 302, 303, 500, 801};
  return std::ranges::count(kStatuses, status) != 0;
}

// By default, a call that may allocate or synchronise spoils a capture in progress on any thread.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const DriverApi& api)
      : api_(api), exchanged_(api.exchange_capture_mode(&mode_) == 0) {}
  ~RelaxedCapture() {
    if (exchanged_) api_.exchange_capture_mode(&mode_);
  }

 private:
  static constexpr int kRelaxed = 2;

  const DriverApi& api_;
  int mode_ = kRelaxed;
  bool exchanged_;
};

}  // namespace

Device::Scope::Scope(const Device& device)
    : driver_(device.driver_), previous_(driver_.enter(device.ordinal_)) {}

Device::Scope::~Scope() {
  if (previous_ != Driver::kAlreadyCurrent) driver_.leave(previous_);
}

Device::Device(const Driver& driver, int ordinal, DeviceInfo info)
    : driver_(driver),
      ordinal_(ordinal),
      info_(std::move(info)),
      model_(fmt::format("{}, {} compute units", info_.name, info_.compute_units)) {
  // Only using an unknown GPU is an error; the others in the machine may be fine.
  suppress<Error>([this] { target_ = &templates::find_target(info_.arch); });
}

const templates::Target& Device::target() const {
  if (target_ != nullptr) return *target_;
  std::string known;
  for (const templates::Target& target : templates::targets()) {
    known += fmt::format("{}{}", known.empty() ? "" : ", ", target.name);
  }
  fail(ErrorCode::kUnsupported, "GPU {} ({}) is {}; the supported targets are {}", ordinal_,
       info_.name, info_.arch, known);
}

Handle Device::own(void* object, int (*release)(void*)) const {
  return {object, [this, release](void* released) {
            if (exiting) return;
            suppress<Error>([&] {  // if the device is lost, the object is lost with it
              const Scope scope(*this);
              const RelaxedCapture relaxed(driver_.api_);
              release(released);
            });
          }};
}

size_t Device::free_memory() const {
  const Scope scope(*this);
  size_t free = 0, total = 0;
  driver_.check(driver_.api_.mem_get_info(&free, &total), "read the free memory");
  return free;
}

Handle Device::allocate(size_t bytes) const {
  const Scope scope(*this);
  void* address = nullptr;
  driver_.check(driver_.api_.mem_alloc(&address, std::max<size_t>(bytes, 1)),
                fmt::format("allocate {} bytes", bytes));
  return own(address, driver_.api_.mem_free);
}

void Device::upload(void* to_device, const void* from_host, size_t bytes) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  driver_.check(driver_.api_.copy_to_device(to_device, from_host, bytes), "copy to the GPU");
  synchronize();
}

void Device::download(void* to_host, const void* from_device, size_t bytes) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  driver_.check(driver_.api_.copy_to_host(to_host, from_device, bytes), "copy from the GPU");
}

Handle Device::create_stream() const {
  const Scope scope(*this);
  void* stream = nullptr;
  driver_.check(driver_.api_.stream_create(&stream, 0), "create a stream");
  return own(stream, driver_.api_.stream_destroy);
}

void Device::synchronize(void* stream) const {
  const Scope scope(*this);
  driver_.check(driver_.api_.stream_synchronize(stream), "finish the stream's work");
}

bool Device::is_capturing(const Scope& /*current*/, void* stream) const {
  int capture = 0;
  if (driver_.api_.stream_is_capturing(stream, &capture) == 0) return capture != 0;
  driver_.forget_error();
  return true;
}

Handle Device::create_event() const {
  // Without hipEventDisableSystemFence, an event writes back and empties the GPU's caches.
  const unsigned flags = driver_.api_.hip ? 0x20000000 : 0;
  const Scope scope(*this);
  const RelaxedCapture relaxed(driver_.api_);
  void* event = nullptr;
  driver_.check(driver_.api_.event_create(&event, flags), "create an event");
  return own(event, driver_.api_.event_destroy);
}

bool Device::record(const Scope& /*current*/, const Handle& event, void* stream) const {
  if (driver_.api_.event_record(event.get(), stream) == 0) return true;
  driver_.forget_error();
  return false;
}

// It does not call hipEventQuery, which can spoil a capture whatever this thread's mode.
std::optional<double> Device::elapsed(const Handle& start, const Handle& stop) const {
  const Scope scope(*this);
  const RelaxedCapture relaxed(driver_.api_);
  float milliseconds = 0;
  const int status = driver_.api_.event_elapsed(&milliseconds, start.get(), stop.get());
  if (status == kNotReady) {
    driver_.forget_error();
    return std::nullopt;
  }
  driver_.check(status, "read the time");
  return milliseconds;
}

double Device::time(void* stream, const std::function<void()>& enqueue) const {
  const Scope scope(*this);
  const DriverApi& api = driver_.api_;
  const Handle start = create_event(), stop = create_event();
  driver_.check(api.event_record(start.get(), stream), "record an event");
  enqueue();
  driver_.check(api.event_record(stop.get(), stream), "record an event");
  driver_.check(api.event_synchronize(stop.get()), "finish the timed work");
  float milliseconds = 0;
  driver_.check(api.event_elapsed(&milliseconds, start.get(), stop.get()), "read the time");
  return milliseconds;
}

Module Device::load(std::string_view code_object, const std::string& kernel,
                    const templates::Variant& variant) const {
  const uint32_t dynamic_shared_bytes = templates::dynamic_shared_bytes(variant);
  const Scope scope(*this);
  const DriverApi& api = driver_.api_;
  const RelaxedCapture relaxed(api);
  const auto check = [&](int status) {
    if (blames_the_code(status)) {
      throw RejectedCode(fmt::format("{} rejected the code of {} for {}: {}", driver_.version(),
                                     kernel, info_.arch, driver_.describe(status)));
    }
    if (status == kOutOfMemory) {
      fail(ErrorCode::kUnsupported, "GPU {} has no memory left for the code of {}: {}", ordinal_,
           kernel, driver_.describe(status));
    }
    driver_.check(status, "load " + kernel);
  };
  Module module{.image = {code_object.begin(), code_object.end()},
                .dynamic_shared_bytes = dynamic_shared_bytes,
                .box_lines = variant.spec().resources(variant).box_lines};
  void* handle = nullptr;
  check(api.module_load(&handle, module.image.data()));
  module.module = own(handle, api.module_unload);
  check(api.module_function(&module.function, handle, kernel.c_str()));
  const int status = driver_.prepare_function(module.function, dynamic_shared_bytes);
  if (status == kInvalidValue) {
    fail(ErrorCode::kUnsupported, "GPU {} cannot give {} its {} bytes of shared memory: {}",
         ordinal_, kernel, dynamic_shared_bytes, driver_.describe(status));
  }
  check(status);
  return module;
}

void Device::launch(const Scope& /*current*/, const Module& module,
                    const std::array<uint32_t, 3>& grid, uint32_t threads, const void* argument,
                    void* stream) const {
  void* parameters[] = {const_cast<void*>(argument)};
  driver_.check(driver_.launch(ordinal_, module, grid, threads, parameters, stream),
                "launch a kernel");
}

int Driver::launch(int /*ordinal*/, const Module& module, const std::array<uint32_t, 3>& grid,
                   uint32_t threads, void** parameters, void* stream) const {
  return api_.launch(module.function, grid[0], grid[1], grid[2], threads, 1, 1,
                     module.dynamic_shared_bytes, stream, parameters, nullptr);
}

const Driver& Driver::get(jit::Platform platform) {
  // No lock, which a fork could leave held. Opening a driver twice does no harm.
  static std::atomic<const Driver*> drivers[2];
  std::atomic<const Driver*>& slot = drivers[static_cast<size_t>(platform)];
  const Driver* driver = slot.load(std::memory_order_acquire);
  if (driver != nullptr) return *driver;
  auto opened = platform == jit::Platform::kHip ? open_hip_driver() : open_cuda_driver();
  if (!slot.compare_exchange_strong(driver, opened.get())) return *driver;
  std::atexit([] { exiting = true; });
  return *opened.release();
}

const Device& Driver::device(int ordinal) const {
  if (ordinal < 0 || ordinal >= std::ssize(devices_)) {
    fail(ErrorCode::kInvalidArgument, "there is no GPU {}: {} sees {}", ordinal, version_,
         devices_.size());
  }
  return devices_[ordinal];
}

void Driver::check(int status, std::string_view action) const {
  if (status != 0)
    fail(ErrorCode::kDevice, "{} could not {}: {}", version_, action, describe(status));
}

std::vector<const Device*> all_devices() {
  std::vector<const Device*> devices;
  for (const jit::Platform platform : {jit::Platform::kHip, jit::Platform::kCuda}) {
    suppress<Error>([&] {  // most machines have one vendor's driver at most
      for (const Device& device : Driver::get(platform).devices()) devices.push_back(&device);
    });
  }
  return devices;
}

}  // namespace attnjit::runtime
