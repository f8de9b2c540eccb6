#pragma once

#include <map>
#include <string>

#include "array.h"

/// The files of `torch.save`. A name joins the keys and list positions on the way to a value with dots.
namespace kiln::torch {

std::map<std::string, Array> read_tensors(const std::string& path, bool keeps_bfloat16 = false);
/// The numbers and strings, as text. It reads no tensor's values.
std::map<std::string, std::string> read_metadata(const std::string& path);

}  // namespace kiln::torch
