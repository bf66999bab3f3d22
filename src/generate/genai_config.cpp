#include "generate/genai_config.hpp"

#include <nlohmann/json.hpp>

#include "support/fail.hpp"
#include "support/os_files.hpp"
#include "support/paths.hpp"
#include "support/snapshot.hpp"

namespace pumice::generate {
namespace {

using Json = nlohmann::json;

std::optional<int64_t> long_rope_row_in(const Json& config) {
  const Json::json_pointer pointer("/model/decoder/session_options/provider_options");
  for (const Json& provider : config.value(pointer, Json::array())) {
    for (const Json& options : provider) {
      for (const char* name : {"multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset"}) {
        if (!options.contains(name)) continue;
        // The options of a provider are strings.
        const int64_t row = Json::parse(options.at(name).get<std::string>()).get<int64_t>();
        if (row > 0) return row;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

GenaiConfig read_genai_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "genai_config.json";
  if (folder.empty() || os::kind_of(path) != os::FileKind::file) return {};
  try {
    const SharedBytes file = read_file(path);
    const Json json =
        Json::parse(std::string_view(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()));
    const auto names_at = [&](const char* pointer) {
      return json.value(Json::json_pointer(pointer), GenaiConfig::Names());
    };
    const int64_t head_size = json.value(Json::json_pointer("/model/decoder/head_size"), int64_t{0});
    return {.decoder_inputs = names_at("/model/decoder/inputs"),
            .decoder_outputs = names_at("/model/decoder/outputs"),
            .encoder_outputs = names_at("/model/encoder/outputs"),
            .head_size = head_size > 0 ? std::optional(head_size) : std::nullopt,
            .long_rope_row = long_rope_row_in(json)};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail<ModelError>("cannot read {} ({}); mend or remove it", quote_path(path), error.what());
  }
}

}  // namespace pumice::generate
