# Script behind attnjit_embed: writes FILES to OUTPUT as string literals, named by their paths from
# BASE.
set(entries "")
foreach(path IN LISTS FILES)
  cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${BASE} OUTPUT_VARIABLE name)
  file(SIZE ${path} size)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" literal "${hex}")
  string(APPEND entries "      {\"${name}\", {\"${literal}\", ${size}}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"support/embedded.hpp\"
namespace attnjit {
std::span<const EmbeddedFile> ${FUNCTION}() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
}  // namespace attnjit
")
