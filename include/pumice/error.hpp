// Everything that Pumice throws derives from pumice::Error.
#pragma once

#include <pumice/export.h>

#include <stdexcept>

namespace pumice {

class PUMICE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The model file is missing, damaged, or breaks the ONNX specification.
class PUMICE_API ModelError : public Error {
 public:
  using Error::Error;
};

/// The model is valid, but needs something that Pumice or the device lacks.
class PUMICE_API UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// The caller passed a wrong input, option or setting.
class PUMICE_API ArgumentError : public Error {
 public:
  using Error::Error;
};

/// There is no usable Vulkan device, or the device failed.
class PUMICE_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// The caller ended a run through `RunOptions::is_cancelled`.
class PUMICE_API CancelledError : public Error {
 public:
  using Error::Error;
};

/// An intermediate value outgrew float16 in a run that wrote to the caller's own buffers, so those hold wrong
/// values. The session now keeps it in float32: run it again. Any other kind of run does that by itself.
class PUMICE_API OverflowError : public Error {
 public:
  using Error::Error;
};

/// A fault in Pumice itself.
class PUMICE_API InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace pumice
