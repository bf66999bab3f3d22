/* PUMICE_API marks what the shared library exports. All else in it is hidden. */
#pragma once

#define PUMICE_API __attribute__((visibility("default")))
