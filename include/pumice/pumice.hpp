// Pumice runs ONNX models on any Vulkan GPU.
#pragma once

#include <pumice/error.hpp>
#include <pumice/generate.hpp>
#include <pumice/session.hpp>
#include <pumice/session_pool.hpp>
#include <pumice/te.hpp>
#include <pumice/value.hpp>
