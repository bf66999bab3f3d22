#include "generate/genai_config.hpp"

#include <nlohmann/json.hpp>

#include "support/fail.hpp"
#include "support/os_files.hpp"
#include "support/paths.hpp"
#include "support/snapshot.hpp"

namespace pumice::generate {

GenaiConfig read_genai_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "genai_config.json";
  if (folder.empty() || os::kind_of(path) != os::FileKind::file) return {};
  try {
    using Json = nlohmann::json;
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
            .head_size = head_size > 0 ? std::optional(head_size) : std::nullopt};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail<ModelError>("cannot read {} ({}); mend or remove it", quote_path(path), error.what());
  }
}

}  // namespace pumice::generate
