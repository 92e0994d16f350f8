#include "boundary.hpp"
#include "runtime/user_request.hpp"

using namespace attnjit;
using namespace attnjit::runtime;

struct attnjit_code {
  jit::Code code;
};

namespace {

std::vector<std::string> strings_of(const char* const* list, size_t count, const char* name) {
  std::vector<std::string> strings;
  for (size_t i = 0; i < count; ++i) {
    if (required(list, name)[i] == nullptr) {
      fail(ErrorCode::kInvalidArgument, "{}[{}] is null", name, i);
    }
    strings.emplace_back(list[i]);
  }
  return strings;
}

jit::Request request_of(const attnjit_source& source) {
  const std::string_view target = required(source.target, "target");
  jit::Request request{
      .source = required(source.text, "text"),
      .options = strings_of(source.options, source.option_count, "options"),
      .expressions = strings_of(source.expressions, source.expression_count, "expressions"),
      .name = source.name != nullptr ? source.name : "kernel"};
  for (size_t i = 0; i < source.header_count; ++i) {
    const attnjit_header& header = required(source.headers, "headers")[i];
    request.headers.push_back(
        {required(header.name, "a header's name"), required(header.text, "a header's text")});
  }
  const auto folders = strings_of(source.include_dirs, source.include_dir_count, "include_dirs");
  return for_target(user_request(std::move(request), {.folders = {folders.begin(), folders.end()}}),
                    target);
}

}  // namespace

attnjit_status attnjit_compile(attnjit_runtime* runtime, const attnjit_source* source,
                               attnjit_code** code) {
  return guarded([&] {
    *required(code, "code") = nullptr;
    const jit::Request request = request_of(read_struct(source, "attnjit_source"));
    *code = new attnjit_code{dispatcher_of(runtime).compile(request)};
  });
}

const void* attnjit_code_data(const attnjit_code* code) {
  return code != nullptr ? code->code.bytes().data() : nullptr;
}

size_t attnjit_code_size(const attnjit_code* code) {
  return code != nullptr ? code->code.bytes().size() : 0;
}

const char* attnjit_code_symbol(const attnjit_code* code, const char* expression) {
  if (code == nullptr || expression == nullptr) return nullptr;
  const auto found = code->code.symbols.find(expression);
  return found != code->code.symbols.end() ? found->second.c_str() : nullptr;
}

const char* attnjit_code_log(const attnjit_code* code) {
  return code != nullptr ? code->code.log.c_str() : "";
}

void attnjit_code_destroy(attnjit_code* code) { delete code; }
