#pragma once

#include <pumice/session.hpp>

#include "c_api/boundary.hpp"

namespace pumice::c_api {

const Session& session_in(const pumice_session& session);
/// The lists have the same length.
Feeds feeds_from(std::span<const char* const> names, std::span<const pumice_value* const> values);

}  // namespace pumice::c_api
