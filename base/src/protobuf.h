#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// The wire format of protocol buffers. Each function encodes one field, and a message is its fields joined.
namespace kiln::protobuf {

std::string field(int number, int64_t value);
std::string field(int number, float value);
std::string field(int number, double value);
/// Text, bytes or a message.
std::string field(int number, std::string_view bytes);
/// What comes before so many bytes, for a field that is too large to copy.
std::string field_header(int number, uint64_t bytes);

}  // namespace kiln::protobuf
