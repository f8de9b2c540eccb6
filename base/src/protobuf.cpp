// Only libprotobuf's inline encoders are used. Linking it would clash with a program that has another version.

#include "protobuf.h"

#include <google/protobuf/wire_format_lite.h>

#include <array>

namespace kiln::protobuf {
namespace {

using google::protobuf::internal::WireFormatLite;
using Room = std::array<uint8_t, 16>;  // A tag takes at most 5 bytes, and a number 10.

std::string up_to(const uint8_t* end, const Room& room) { return {room.data(), end}; }

}  // namespace

std::string field(int number, int64_t value) {
  Room room;
  return up_to(WireFormatLite::WriteInt64ToArray(number, value, room.data()), room);
}

std::string field(int number, float value) {
  Room room;
  return up_to(WireFormatLite::WriteFloatToArray(number, value, room.data()), room);
}

std::string field(int number, double value) {
  Room room;
  return up_to(WireFormatLite::WriteDoubleToArray(number, value, room.data()), room);
}

std::string field(int number, std::string_view bytes) { return field_header(number, bytes.size()).append(bytes); }

std::string field_header(int number, uint64_t bytes) {
  Room room;
  uint8_t* length = WireFormatLite::WriteTagToArray(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED, room.data());
  return up_to(WireFormatLite::WriteUInt64NoTagToArray(bytes, length), room);
}

}  // namespace kiln::protobuf
