#include <kiln/image.h>
#include <kiln/ops.h>
#include <kiln/tensorboard.h>

#include <bit>
#include <cstring>
#include <thread>

#include "expect_error.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

uint32_t crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc & 1) != 0 ? (crc >> 1) ^ 0x82f63b78 : crc >> 1;
  }
  return ~crc;
}

/// Takes `size` bytes and their checksum from the front of `rest`.
std::string take_checked(std::string& rest, size_t size) {
  const std::string bytes = rest.substr(0, size);
  const uint32_t masked = std::rotr(crc32c(bytes), 15) + 0xa282ead8;
  EXPECT_EQ(rest.substr(size, 4), std::string(reinterpret_cast<const char*>(&masked), 4));
  rest.erase(0, size + 4);
  return bytes;
}

/// The events of all the folder's files, each without its wall time.
std::vector<std::string> events_in(const ScratchFolder& folder) {
  std::vector<std::string> events;
  for (const std::string& name : folder.names()) {
    EXPECT_TRUE(name.starts_with("events.out.tfevents.")) << name;
    for (std::string rest = folder.read(name); !rest.empty();) {
      uint64_t size = 0;
      std::memcpy(&size, take_checked(rest, sizeof size).data(), sizeof size);
      events.push_back(take_checked(rest, size).substr(9));
    }
  }
  return events;
}

// The expected bytes are those that TensorBoard's own classes serialize.
TEST(SummaryWriter, WritesRecordsOfEvents) {
  ASSERT_EQ(crc32c("123456789"), 0xe3069283);
  const ScratchFolder folder;
  SummaryWriter first(folder.path());
  first.add_scalar("a/ü", 1.5, 300);
  SummaryWriter resumed(folder.path(), {.purge_step = 7});
  resumed.add_scalar("b", full({1, 1}, 2), -1);
  const std::string version = "\x10\0\x1a\rbrain.Event:2"s;
  // Twice, since TensorBoard purges nothing at a folder's first start.
  const std::string start = "\x10\7:\2\b\1";
  EXPECT_THAT(events_in(folder), ElementsAre(version, "\x10\xac\2*\r\n\v\n\4a/ü\x15\0\0\xc0?"s, version, start, start,
                                             "\x10\xff\xff\xff\xff\xff\xff\xff\xff\xff\1*\n\n\b\n\1b\x15\0\0\0@"s));
}

TEST(SummaryWriter, ANewFileComesLastEvenIfAnotherHostsClockWasAhead) {
  const ScratchFolder folder;
  folder.write("events.out.tfevents.9000000000.node7.1.0", "");
  for (const char* tag : {"first", "second"}) SummaryWriter(folder.path()).add_scalar(tag, 1, 0);
  EXPECT_EQ(*folder.names().begin(), "events.out.tfevents.9000000000.node7.1.0");
  EXPECT_THAT(events_in(folder),
              ElementsAre(testing::_, testing::HasSubstr("first"), testing::_, testing::HasSubstr("second")));
}

TEST(SummaryWriter, WritesImagesAsPng) {
  const ScratchFolder folder;
  const Tensor images = randint(256, {2, 3, 4, 5}).to(DType::UInt8);
  SummaryWriter writer(folder.path());
  writer.add_image("one", images[0], 1);
  writer.add_images("both", images, 1);
  EXPECT_ERROR("add_image: an image must have shape", writer.add_image("bad", images, 1));
  const std::vector<std::string> events = events_in(folder);
  ASSERT_EQ(events.size(), 3);
  EXPECT_THAT(events[1], testing::HasSubstr("\b\4\x10\5\x18\3\""));
  const auto picture = [](const std::string& event) { return decode_image(event.substr(event.find("\x89PNG"))); };
  EXPECT_TRUE(equal(picture(events[1]), images[0]));
  EXPECT_TRUE(equal(picture(events[2]), cat({images[0], images[1]}, 2)));
}

TEST(SummaryWriter, ThreadsShareOne) {
  const ScratchFolder folder;
  SummaryWriter writer(folder.path());
  const auto log = [&] {
    for (int step = 0; step < 100; ++step) writer.add_scalar("loss", step, step);
  };
  std::thread other(log);
  log();
  other.join();
  EXPECT_EQ(events_in(folder).size(), 201);
}

TEST(SummaryWriter, RefusesWhatTensorBoardCouldNotRead) {
  const ScratchFolder folder;
  SummaryWriter(folder.path("off"), {.disable = true}).add_scalar("loss", 1, 0);
  SummaryWriter writer(folder.path());
  EXPECT_ERROR("the tag is empty", writer.add_scalar("", 1, 0));
  EXPECT_ERROR("valid UTF-8", writer.add_scalar("caf\xe9", 1, 0));
  EXPECT_ERROR("\"loss\" must be a single number, but has shape [2]", writer.add_scalar("loss", ones({2}), 0));
  EXPECT_EQ(events_in(folder).size(), 1);
  EXPECT_ERROR("cannot create the folder", SummaryWriter(folder.write("file", "") + "/run"));
}

}  // namespace
}  // namespace kiln
