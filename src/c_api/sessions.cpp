#include "c_api/sessions.hpp"

#include <deque>

#include "support/os_files.hpp"
#include "support/precision.hpp"

using namespace pumice;
using namespace pumice::c_api;

namespace {

/// `info` points into the other members and into the session, so it is never copied or moved.
struct Declared {
  explicit Declared(const ValueInfo& source) {
    if (source.shape) {
      for (const Dimension& axis : *source.shape) {
        shape.push_back(axis.size.value_or(-1));
        names.push_back(axis.name.c_str());
      }
    }
    info = {.name = source.name.c_str(),
            .kind = static_cast<pumice_kind>(source.kind),
            .type = static_cast<pumice_type>(source.type),
            .rank = source.shape ? std::ssize(shape) : -1,
            .shape = shape.data(),
            .dimension_names = names.data(),
            .key_type = source.key_type ? static_cast<pumice_type>(*source.key_type) : 0,
            .is_optional = source.is_optional ? 1 : 0};
  }
  Declared(const Declared&) = delete;
  Declared& operator=(const Declared&) = delete;
  ~Declared() = default;

  std::vector<int64_t> shape;
  std::vector<const char*> names;
  pumice_value_info info{};
};

SessionOptions parse_options(const char* const* words) {
  SessionOptions options;
  for (; words != nullptr && *words != nullptr; words += 2) {
    const std::string_view key = words[0];
    if (words[1] == nullptr) fail<ArgumentError>("the option {} has no value", quote(key));
    if (key == "precision") {
      options.precision = precision_named(words[1]);
    } else if (key == "device") {
      options.device = words[1];
    } else if (key == "keep_fp32") {
      options.keep_fp32.emplace_back(words[1]);
    } else {
      fail<ArgumentError>("there is no option {}; use precision, device or keep_fp32", quote(key));
    }
  }
  return options;
}

std::vector<std::string> wanted_outputs(const Session& session, const char* const* names, size_t count) {
  if (names == nullptr && count > session.outputs().size())
    fail<ArgumentError>("{} outputs are asked for, but the model has {}", count, session.outputs().size());
  std::vector<std::string> wanted;
  for (size_t i = 0; i < count; ++i)
    wanted.push_back(names != nullptr ? required(names[i], "output_names") : session.outputs()[i].name);
  return wanted;
}

}  // namespace

struct pumice_session {  // NOLINT(readability-identifier-naming): C's name
  Session session;
  std::string device_name = session.device_name();
  std::deque<Declared> inputs{session.inputs().begin(), session.inputs().end()};
  std::deque<Declared> outputs{session.outputs().begin(), session.outputs().end()};
};

const Session& c_api::session_in(const pumice_session& session) { return session.session; }

Feeds c_api::feeds_from(std::span<const char* const> names, std::span<const pumice_value* const> values) {
  Feeds feeds;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!feeds.emplace(required(names[i], "input_names"), required(values[i], "inputs")->value).second)
      fail<ArgumentError>("the input {} is given twice", quote(names[i]));
  }
  return feeds;
}

pumice_status pumice_session_open(const char* path, const char* const* options, pumice_session** session) {
  return guarded([&] {
    required(session, "session");
    *session = new pumice_session{Session(os::path_from(required(path, "path")), parse_options(options))};
  });
}

pumice_status pumice_session_open_bytes(const void* model, size_t byte_count, const char* const* options,
                                        pumice_session** session) {
  return guarded([&] {
    required(session, "session");
    const std::span bytes = array_of(static_cast<const std::byte*>(model), byte_count, "model");
    *session = new pumice_session{Session(bytes, parse_options(options))};
  });
}

void pumice_session_free(pumice_session* session) { delete session; }

const pumice_value_info* pumice_session_input(const pumice_session* session, size_t index) {
  return session != nullptr && index < session->inputs.size() ? &session->inputs[index].info : nullptr;
}

const pumice_value_info* pumice_session_output(const pumice_session* session, size_t index) {
  return session != nullptr && index < session->outputs.size() ? &session->outputs[index].info : nullptr;
}

const char* pumice_session_property(const pumice_session* session, const char* key) {
  if (session == nullptr || key == nullptr) return nullptr;
  for (const auto& [name, value] : session->session.metadata().properties) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}

const char* pumice_session_device_name(const pumice_session* session) {
  return session != nullptr ? session->device_name.c_str() : nullptr;
}

pumice_status pumice_session_run(pumice_session* session, const char* const* input_names,
                                 const pumice_value* const* inputs, size_t input_count,
                                 const char* const* output_names, pumice_value** outputs,
                                 size_t output_count) {
  return guarded([&] {
    Session& held = required(session, "session")->session;
    const std::span names = array_of(input_names, input_count, "input_names");
    const std::span values = array_of(inputs, input_count, "inputs");
    const std::span places = array_of(outputs, output_count, "outputs");
    const Feeds feeds = feeds_from(names, values);
    std::vector<std::unique_ptr<pumice_value>> results;
    for (Value& result : held.run(feeds, wanted_outputs(held, output_names, output_count)))
      results.push_back(std::make_unique<pumice_value>(std::move(result)));
    for (size_t i = 0; i < places.size(); ++i) places[i] = results[i].release();
  });
}
