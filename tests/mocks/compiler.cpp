// hiprtc, comgr and NVRTC in one, for tests. Its "code object" is the options, the environment and
// the source. It appends its process id to the file "compiles" beside itself, and misbehaves while
// a file named hold, crash, exit, babble, needs-a-thread, link-fails or link-crashes is there. If a
// folder named "programs" is there, it writes a line of options and then the source to a new file
// in it.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

namespace {

std::string beside(const char* name) {
  Dl_info info;
  dladdr(reinterpret_cast<void*>(&beside), &info);
  const std::string self = info.dli_fname;
  return self.substr(0, self.rfind('/') + 1) + name;
}

// By system calls, since the worker hides these files from the C library's functions.
bool told_to(const char* name) {
  return syscall(SYS_faccessat, AT_FDCWD, beside(name).c_str(), F_OK) == 0;
}

void append_to(const std::string& name, const std::string& text) {
  const int file = static_cast<int>(syscall(SYS_openat, AT_FDCWD, beside(name.c_str()).c_str(),
                                            O_WRONLY | O_CREAT | O_APPEND, 0600));
  dprintf(file, "%s", text.c_str());
  close(file);
}

int create(std::string** program, const char* source, const char*, int, const char**,
           const char**) {
  *program = new std::string(source);
  return 0;
}

int compile(std::string* program, int option_count, const char** options) {
  append_to("compiles", std::to_string(getpid()) + "\n");

  while (told_to("hold")) usleep(1000);
  if (told_to("crash")) {
    std::fputs("last words\n", stderr);
    std::signal(SIGSEGV, SIG_DFL);  // a sanitizer would catch it
    std::raise(SIGSEGV);
  }
  if (told_to("needs-a-thread")) std::thread([] { usleep(20'000); }).join();  // as lld does
  if (told_to("exit")) std::exit(3);
  if (told_to("babble")) dprintf(3, "this is no reply");

  std::string head = "MOCK";
  for (int i = 0; i < option_count; ++i) head += std::string(" ") + options[i];
  static int count = 0;
  append_to("programs/" + std::to_string(getpid()) + "-" + std::to_string(++count),
            head + "\n" + *program);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    head += std::string("\n") + *variable;
  }
  *program = head + "\n" + *program;
  return 0;
}

int destroy(std::string** program) {
  delete *program;
  return 0;
}

int code_size(std::string* program, size_t* size) {
  *size = program->size() + 1;
  return 0;
}

int code(std::string* program, char* bytes) {
  bytes[program->copy(bytes, program->size())] = '\0';
  return 0;
}

}  // namespace

#define EXPORT(prefix, code_name)                                                                 \
  int prefix##CreateProgram(std::string** p, const char* s, const char* n, int c, const char** h, \
                            const char** i) {                                                     \
    return create(p, s, n, c, h, i);                                                              \
  }                                                                                               \
  int prefix##CompileProgram(std::string* p, int n, const char** o) { return compile(p, n, o); }  \
  int prefix##DestroyProgram(std::string** p) { return destroy(p); }                              \
  int prefix##GetProgramLogSize(std::string*, size_t* size) { return *size = 0; }                 \
  int prefix##GetProgramLog(std::string*, char*) { return 0; }                                    \
  int prefix##Get##code_name##Size(std::string* p, size_t* size) { return code_size(p, size); }   \
  int prefix##Get##code_name(std::string* p, char* bytes) { return code(p, bytes); }              \
  int prefix##AddNameExpression(std::string*, const char*) { return 0; }                          \
  int prefix##GetLoweredName(std::string*, const char* e, const char** n) { return *n = e, 0; }   \
  const char* prefix##GetErrorString(int) { return "mock error"; }

extern "C" {
EXPORT(hiprtc, Code)
EXPORT(nvrtc, CUBIN)

int hiprtcGetBitcodeSize(std::string* program, size_t* size) { return code_size(program, size); }
int hiprtcGetBitcode(std::string* program, char* bytes) { return code(program, bytes); }

// A comgr that knows no target by name, and whose every link gives one zero byte.
void amd_comgr_get_version(size_t* major, size_t* minor) {
  *major = 3;
  *minor = 0;
}
int amd_comgr_do_action() {
  append_to("linked", "");
  if (told_to("link-crashes")) std::_Exit(4);
  return told_to("link-fails") ? 1 : 0;
}
int amd_comgr_get_data(size_t, size_t* size, char*) {
  *size = 1;
  return 0;
}

#define SUCCEEDS(name) \
  int amd_comgr_##name() { return 0; }
SUCCEEDS(get_isa_count)
SUCCEEDS(get_isa_name)
SUCCEEDS(get_isa_metadata)
SUCCEEDS(metadata_lookup)
SUCCEEDS(create_data)
SUCCEEDS(set_data)
SUCCEEDS(set_data_name)
SUCCEEDS(release_data)
SUCCEEDS(create_data_set)
SUCCEEDS(data_set_add)
SUCCEEDS(action_data_get_data)
SUCCEEDS(destroy_data_set)
SUCCEEDS(create_action_info)
SUCCEEDS(action_info_set_isa_name)
SUCCEEDS(action_info_set_option_list)
SUCCEEDS(destroy_action_info)

int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 1;
  return 0;
}
}
