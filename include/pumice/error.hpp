// Everything that Pumice throws derives from pumice::Error.
#pragma once

#include <stdexcept>

namespace pumice {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The model file is missing, damaged, or breaks the ONNX specification.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// The model is valid, but needs something that Pumice or the device lacks.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// The caller passed a wrong input, option or setting.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// There is no usable Vulkan device, or the device failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A fault in Pumice itself.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace pumice
