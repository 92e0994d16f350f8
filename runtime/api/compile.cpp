#include "boundary.hpp"
#include "runtime/user_request.hpp"

using namespace attnjit;
using namespace attnjit::runtime;

struct attnjit_code {
  std::shared_ptr<const cache::Entry> entry;
};

namespace {

jit::Request request_of(const attnjit_source& source) {
  std::vector<jit::Header> headers;
  for (size_t i = 0; i < source.header_count; ++i) {
    const attnjit_header& header = required(source.headers, "headers")[i];
    headers.push_back(
        {required(header.name, "a header's name"), required(header.text, "a header's text")});
  }
  std::vector<std::string> options;
  for (size_t i = 0; i < source.option_count; ++i) {
    options.emplace_back(required(required(source.options, "options")[i], "an option"));
  }
  return user_request(required(source.target, "target"),
                      source.name != nullptr ? source.name : "kernel",
                      required(source.text, "text"), std::move(headers), std::move(options));
}

}  // namespace

attnjit_status attnjit_compile(attnjit_runtime* runtime, const attnjit_source* source,
                               attnjit_code** code) {
  return guarded([&] {
    *required(code, "code") = nullptr;
    const jit::Request request = request_of(read_struct(source, "attnjit_source"));
    Dispatcher& dispatcher = dispatcher_of(runtime);
    *code = new attnjit_code{dispatcher.compile(request).entry};
  });
}

const void* attnjit_code_data(const attnjit_code* code) {
  return code != nullptr ? code->entry->bytes.data() : nullptr;
}

size_t attnjit_code_size(const attnjit_code* code) {
  return code != nullptr ? code->entry->bytes.size() : 0;
}

void attnjit_code_destroy(attnjit_code* code) { delete code; }
