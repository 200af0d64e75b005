# Writes OUTPUT, a C++ file that holds the text of SOURCES, which are paths below ROOT.
set(entries "")
foreach(source IN LISTS SOURCES)
  file(READ "${ROOT}/${source}" text)
  string(REGEX REPLACE "^include/" "" name "${source}")
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
string(SHA256 digest "${entries}")
file(WRITE "${OUTPUT}" "#include \"src/cuda/sources.h\"
namespace preamp::cuda {
static constexpr SourceFile kFiles[] = {
${entries}};
std::span<const SourceFile> source_files() { return kFiles; }
const char* source_digest() { return \"${digest}\"; }
}
")
