#include <kiln/data.h>
#include <kiln/ops.h>
#include <kiln/random.h>

#include "expect_error.h"
#include "expect_tensor.h"
#include "image_files.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<float> pixel_by_pixel(const Tensor& image) { return image.permute({1, 2, 0}).to_vector(); }

double distance(const Tensor& a, const Tensor& b) {
  return amax(abs(a.to(DType::Float32) - b.to(DType::Float32))).item();
}

Tensor noise(const Shape& shape) { return randint(256, shape).to(DType::UInt8); }

TEST(Png, ReadsEveryKind) {
  const std::string palette = png_chunk("PLTE", bytes_of({1, 2, 3, 4, 5, 6}));
  const std::pair<PngFile, std::vector<float>> cases[] = {
      {{.rows = {{7, 250}}}, {7, 250}},
      {{.depth = 1, .rows = {{0x40}}}, {0, 255}},
      {{.depth = 4, .rows = {{0x1f}}}, {17, 255}},
      {{.depth = 16, .rows = {{0x80, 0x80, 0xff, 0xff}}}, {128, 255}},
      {{.colour = PngFile::GrayAlpha, .rows = {{1, 2, 3, 4}}}, {1, 2, 3, 4}},
      {{.colour = PngFile::RGB, .rows = {{1, 2, 3, 4, 5, 6}}}, {1, 2, 3, 4, 5, 6}},
      {{.width = 1, .colour = PngFile::RGBA, .depth = 16, .rows = {{1, 1, 2, 2, 3, 3, 0, 0}}}, {1, 2, 3, 0}},
      {{.colour = PngFile::Palette, .depth = 2, .chunks = palette, .rows = {{0x40}}}, {4, 5, 6, 1, 2, 3}},
      {{.colour = PngFile::Palette, .chunks = palette + png_chunk("tRNS", "\x09"), .rows = {{0, 1}}},
       {1, 2, 3, 9, 4, 5, 6, 255}},
      {{.height = 2, .interlaced = true, .rows = {{1}, {2}, {3, 4}}}, {1, 2, 3, 4}},
      // Neither gamma nor a broken colour profile changes the values.
      {{.chunks = png_chunk("gAMA", big_endian(100000)) + png_chunk("iCCP", "junk"), .rows = {{7, 99}}}, {7, 99}}};
  for (const auto& [file, values] : cases) {
    const Tensor image = decode_image(file.bytes() + "bytes after the end");
    EXPECT_EQ(image.dtype(), DType::UInt8);
    EXPECT_EQ(image.shape().slice(1, 3), Shape({file.height, file.width}));
    EXPECT_EQ(pixel_by_pixel(image), values);
  }
}

TEST(Png, ConvertsToEveryMode) {
  const auto read = [](PngFile::Colour colour, const std::vector<int>& pixel, ImageMode mode) {
    return decode_image(PngFile{.width = 1, .colour = colour, .rows = {pixel}}.bytes(), {.mode = mode});
  };
  EXPECT_VALUES(read(PngFile::Gray, {9}, ImageMode::RGBA), 9, 9, 9, 255);
  EXPECT_VALUES(read(PngFile::Gray, {9}, ImageMode::GrayAlpha), 9, 255);
  EXPECT_VALUES(read(PngFile::GrayAlpha, {9, 1}, ImageMode::RGB), 9, 9, 9);
  EXPECT_VALUES(read(PngFile::GrayAlpha, {9, 1}, ImageMode::RGBA), 9, 9, 9, 1);
  EXPECT_VALUES(read(PngFile::RGB, {200, 100, 50}, ImageMode::Gray), 124);
  EXPECT_VALUES(read(PngFile::RGBA, {200, 100, 50, 1}, ImageMode::GrayAlpha), 124, 1);
  EXPECT_VALUES(read(PngFile::RGBA, {200, 100, 50, 1}, ImageMode::RGB), 200, 100, 50);
}

TEST(Jpeg, ReadsEveryKind) {
  const std::pair<JpegFile, std::vector<float>> cases[] = {
      {{}, {200, 30, 60}},
      {{.progressive = true}, {200, 30, 60}},
      {{.stored = JCS_RGB}, {200, 30, 60}},
      {{.left = {77}}, {77}},
      {{.left = {255, 100, 0, 204}}, {204, 80, 0}},
      {{.left = {255, 100, 0, 204}, .stored = JCS_YCCK, .progressive = true}, {204, 80, 0}}};
  for (const auto& [file, colour] : cases) {
    const Tensor image = decode_image(file.bytes() + "a phone's trailer");
    ASSERT_EQ(image.shape(), Shape({std::ssize(colour), 16, 32}));
    EXPECT_LE(distance(image, tensor(colour).reshape({-1, 1, 1})), 1);
  }
  std::string padded = JpegFile().bytes();
  padded.insert(padded.find("\xff\xdb"), "junk");
  EXPECT_TRUE(equal(decode_image(padded), decode_image(JpegFile().bytes())));
}

TEST(Jpeg, TurnsUprightWhenAsked) {
  // The corners of the stored image, row by row, are 0, 1, 2 and 3.
  const ScratchFolder folder;
  const Tensor quarters = (arange(4) * 80).reshape({2, 1, 2, 1}).expand({2, 8, 2, 16}).reshape({16, 32});
  write_jpeg(quarters.to(DType::UInt8), folder.path("plain.jpg"), 100);
  const std::vector<float> corners[] = {{0, 1, 2, 3}, {0, 1, 2, 3}, {1, 0, 3, 2}, {3, 2, 1, 0}, {2, 3, 0, 1},
                                        {0, 2, 1, 3}, {2, 0, 3, 1}, {3, 1, 2, 0}, {1, 3, 0, 2}, {0, 1, 2, 3}};
  for (int code = 0; code < 10; ++code) {
    for (const std::string& tiff :
         {bytes_of({'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 1, 0x12, 0, 3, 0, 0, 0, 1, 0, code}),
          bytes_of({'I', 'I', 42, 0, 8, 0, 0, 0, 1, 0, 0x12, 1, 3, 0, 1, 0, 0, 0, code, 0})}) {
      const std::string file = folder.read("plain.jpg").insert(2, "\xff\xe1\0\x1c"s + "Exif\0\0"s + tiff);
      const Tensor image = decode_image(file, {.apply_exif_orientation = true})[0];
      EXPECT_EQ(image.size(0), code >= 5 && code <= 8 ? 32 : 16);
      const Tensor found = image.slice(0, 0, 32, image.size(0) - 1).slice(1, 0, 32, image.size(1) - 1);
      EXPECT_EQ((found / 80).to_vector(), corners[code]) << code;
      EXPECT_TRUE(equal(decode_image(file)[0], quarters));
    }
  }
}

TEST(ReadImage, FindsAnOrientationOfAnyIntegerTypeInJpegAndPng) {
  const auto big = [](int type, const std::vector<int>& value) {
    return bytes_of({'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 1, 0x12, 0, type, 0, 0, 0, 1}) + bytes_of(value);
  };
  const std::string little = bytes_of({'I', 'I', 42, 0, 8, 0, 0, 0, 1, 0, 0x12, 1, 4, 0, 1, 0, 0, 0, 8, 0, 0, 0});
  const std::string plain = PngFile{.rows = {{1, 2}}}.bytes();
  const ReadImageOptions upright{.apply_exif_orientation = true};
  for (const std::string& tiff : {big(1, {8, 0, 0, 0}), big(3, {0, 8, 0, 0}), big(4, {0, 0, 0, 8}), little}) {
    const std::string jpeg = JpegFile().bytes().insert(2, "\xff\xe1\0\x1e"s + "Exif\0\0"s + tiff);
    EXPECT_EQ(decode_image(jpeg, upright).shape(), Shape({3, 32, 16}));
    for (const std::string& exif : {tiff, "Exif\0\0"s + tiff}) {
      for (const char* next_chunk : {"IDAT", "IEND"}) {
        const std::string png = std::string(plain).insert(plain.find(next_chunk) - 4, png_chunk("eXIf", exif));
        EXPECT_TRUE(equal(decode_image(png, upright), tensor({2, 1}).to(DType::UInt8).reshape({1, 2, 1})));
        EXPECT_TRUE(equal(decode_image(png), decode_image(plain)));
      }
    }
  }
  for (const std::string& unreadable : {""s, "MM"s, big(2, {0, 8, 0, 0}), big(4, {0, 8, 0, 0})}) {
    const PngFile png{.chunks = png_chunk("eXIf", unreadable), .rows = {{1, 2}}};
    EXPECT_TRUE(equal(decode_image(png.bytes(), upright), decode_image(plain)));
  }
}

TEST(ReadImage, NamesThePathAndTheFault) {
  const ScratchFolder folder;
  const std::string png = PngFile{.rows = {{1, 2}}}.bytes();
  const auto jpeg_of_side = [](const std::string& side) {
    std::string file = JpegFile().bytes();
    return file.replace(file.find("\xff\xc0") + 5, 4, side + side);
  };
  // A scan that codes zeros at full precision may be repeated without end.
  std::string endless = JpegFile{.left = {128}, .progressive = true}.bytes();
  endless.resize(endless.find("\xff\xc4", endless.find("\xff\xda")));
  const size_t scan = endless.find("\xff\xda");
  endless[scan + 9] = 0;
  const std::string repeated = endless.substr(scan);
  for (int i = 0; i < 500; ++i) endless += repeated;

  const std::pair<std::string, std::string> cases[] = {
      {"", "it is empty"},
      {"notes", "it is not a JPEG or PNG file"},
      {"<!DOCTYPE html>", "it is a web page"},
      {"RIFF....WEBPVP8 ", "it is a WebP image"},
      {"version https://git-lfs.github.com/spec/v1", "it is a Git LFS pointer"},
      {std::string(png).replace(png.size() - 13, 1, "?"), "it is a damaged PNG file: IDAT: CRC error"},
      {PngFile{.height = 2, .rows = {{1, 2}}}.bytes(), "it is a damaged PNG file: Not enough image data"},
      {PngFile{.width = 0}.bytes(), "it is a damaged PNG file"},
      {PngFile{.width = 0x7fffffff, .height = 0x7fffffff}.bytes(), "its 2147483647x2147483647 pixels are more than"},
      {PngFile{.width = 10000, .height = 10000}.bytes(), "it is cut short: 65 bytes cannot hold 10000x10000 pixels"},
      {jpeg_of_side("\xf0\xf0"), "its 61680x61680 pixels are more than max_pixels, which is 250000000"},
      {jpeg_of_side("\x27\x10"), "it is cut short"},
      {jpeg_of_side("\0\x40"s), "it is a damaged JPEG file: Corrupt JPEG data"},
      {endless + "\xff\xd9", "it is a JPEG file of more than 500 scans"}};
  for (const auto& [bytes, message] : cases) {
    EXPECT_ERROR(folder.path("bad.png: ") + message, read_image(folder.write("bad.png", bytes)));
  }
  EXPECT_ERROR("max_pixels, which is 1", decode_image(png, {.max_pixels = 1}));
  EXPECT_ERROR(folder.path("absent.png: No such file"), read_image(folder.path("absent.png")));
  std::filesystem::resize_file(folder.write("huge.png", png), uint64_t{3} << 30);
  EXPECT_ERROR("but the limit is 2147483648", read_image(folder.path("huge.png")));
}

TEST(ReadImage, NeverGivesPartOfAnImageAndSurvivesAnyByte) {
  Generator generator(1);
  for (const std::string& file : {PngFile{.rows = {{1, 2}}}.bytes(), JpegFile{.right = {0, 99, 0}}.bytes(),
                                  JpegFile{.right = {0, 99, 0}, .progressive = true}.bytes()}) {
    for (size_t place = 0; place < file.size(); ++place) {
      EXPECT_THROW(decode_image(file.substr(0, place)), Error) << place;
      std::string changed = file;
      changed[place] = static_cast<char>(generator.below(256));
      try {
        EXPECT_EQ(decode_image(changed, {.mode = ImageMode::RGB}).size(0), 3);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("decode_image: cannot read"));
      }
    }
  }
}

TEST(WriteImage, KeepsWhatItIsGiven) {
  const ScratchFolder folder;
  const std::string path = folder.path("image");
  for (int64_t channels = 1; channels <= 4; ++channels) {
    const Tensor image = noise({channels, 70, 50}).transpose(1, 2);
    write_png(image, path);
    EXPECT_TRUE(equal(read_image(path), image));
  }
  write_png(tensor({{-1.0, 0.5, 2.0, std::nan("")}}).requires_grad_(), path);
  EXPECT_VALUES(read_image(path), 0, 128, 255, 0);

  const Tensor ramps = (linspace(0, 0.2, 40) + tensor({0.1, 0.4, 0.7}).reshape({3, 1, 1})).expand({3, 20, 40});
  write_jpeg(ramps, path, 95);
  EXPECT_LE(distance(read_image(path), ramps * 255), 3);

  const std::string before = folder.read("image");
  EXPECT_ERROR("1 to 4 channels and sides from 1 to 1000000, but has [28, 28, 3]", write_png(ones({28, 28, 3}), path));
  EXPECT_ERROR("but is int64", write_png(arange(4).reshape({2, 2}), path));
  EXPECT_ERROR("JPEG holds 1 or 3 channels", write_jpeg(ones({4, 2, 2}), path));
  EXPECT_ERROR("Maximum supported image dimension", write_jpeg(ones({1, 70000}), path));
  EXPECT_ERROR("quality must be from 1 to 100, but is 0", write_jpeg(ramps, path, 0));
  EXPECT_ERROR("must end in .png", save_image(ramps, path));
  EXPECT_EQ(folder.read("image"), before);
}

TEST(MakeGrid, LaysImagesOutInRows) {
  const Tensor images = arange(1.0, 7.0).reshape({3, 1, 1, 2});
  const Tensor grid = make_grid(images, {.nrow = 2, .padding = 1, .pad_value = 9});
  ASSERT_EQ(grid.shape(), Shape({3, 5, 7}));
  EXPECT_VALUES(grid[0][0], 9, 9, 9, 9, 9, 9, 9);
  EXPECT_VALUES(grid[1][1], 9, 1, 2, 9, 3, 4, 9);
  EXPECT_VALUES(grid[2][3], 9, 5, 6, 9, 9, 9, 9);
  EXPECT_VALUES(make_grid(images, {.padding = 0, .normalize = true})[0], 0, 0.2, 0.4, 0.6, 0.8, 1);
  EXPECT_VALUES(make_grid(images, {.padding = 0, .normalize = true, .scale_each = true})[0], 0, 1, 0, 1, 0, 1);
  EXPECT_EQ(make_grid(ones({4, 5})).shape(), Shape({3, 4, 5}));
  EXPECT_ERROR("nrow must be positive", make_grid(images, {.nrow = 0}));
  EXPECT_ERROR("but have [0, 1, 2, 2]", make_grid(ones({0, 1, 2, 2})));

  const ScratchFolder folder;
  const Tensor batch = noise({10, 3, 4, 4});
  save_image(batch, folder.path("grid.PNG"));
  EXPECT_TRUE(equal(read_image(folder.path("grid.PNG")), make_grid(batch)));
  save_image(batch, folder.path("grid.jpg"));
  EXPECT_TRUE(folder.read("grid.jpg").starts_with("\xff\xd8"));
}

TEST(ImageFolder, ReadsAFolderAsPeopleKeepIt) {
  const ScratchFolder folder;
  folder.write("cats/A.JPG", JpegFile{.left = {10}}.bytes());
  folder.write("cats/b.Jpeg", JpegFile{.left = {20, 20, 20, 255}}.bytes());
  folder.write("cats/more/is a png.jpg", PngFile{.depth = 16, .rows = {{30, 30, 30, 30}}}.bytes());
  folder.write("Vögel/鳥.png", PngFile{.colour = PngFile::GrayAlpha, .rows = {{40, 0, 40, 0}}}.bytes());
  folder.write("Vögel/\xe9.png", PngFile{.rows = {{50, 50}}}.bytes());  // Latin-1, and so not valid UTF-8.
  for (const char* stray : {".DS_Store", "labels.csv", "cats/.DS_Store", "cats/._A.JPG", "cats/Thumbs.db",
                            "cats/.ipynb_checkpoints/a.png", "__MACOSX/cats/a.jpg", ".git/a.png", "cats/c.webp"}) {
    folder.write(stray, "stray");
  }
  std::filesystem::create_directory_symlink("..", folder.path("cats/more/loop"));

  const data::ImageFolder images(folder.path() + "/", {.transform = transforms::Resize({1, 1})});
  EXPECT_THAT(images.classes(), ElementsAre("Vögel", "cats"));
  data::DataLoader loader(images, {.batch_size = 8, .num_workers = 2});
  const auto [pixels, labels] = *loader.begin();
  EXPECT_EQ(pixels.shape(), Shape({5, 3, 1, 1}));
  EXPECT_VALUES(pixels.select(1, 2), 50, 40, 10, 20, 30);
  EXPECT_THAT(labels.to_vector<int64_t>(), ElementsAre(0, 0, 1, 1, 1));

  const data::ImageFolder relabelled(folder.path(), {.classes = {"cats", "dogs", "Vögel"}});
  EXPECT_EQ(relabelled.get(0).target.item<int64_t>(), 2);
}

TEST(ImageFolder, NamesWhatIsWrong) {
  const ScratchFolder folder;
  EXPECT_ERROR(folder.path("absent: No such file"), data::ImageFolder(folder.path("absent")).size());
  EXPECT_ERROR("a subfolder for each class", data::ImageFolder(folder.path()).size());
  folder.write("a/good.jpg", JpegFile().bytes());
  folder.write("b/notes.txt", "");
  EXPECT_ERROR(folder.path("b holds no JPEG or PNG"), data::ImageFolder(folder.path()).size());
  EXPECT_EQ(data::ImageFolder(folder.path(), {.allow_empty = true}).classes().size(), 2);
  folder.write("b/cut.jpg", JpegFile().bytes().substr(0, 300));
  EXPECT_ERROR(folder.path("b is not one of the classes"), data::ImageFolder(folder.path(), {.classes = {"a"}}));
  data::DataLoader loader(data::ImageFolder(folder.path()), {.batch_size = 2});
  EXPECT_ERROR(folder.path("b/cut.jpg: it is a damaged JPEG file"), loader.begin());
  const data::ImageFolder cropped(folder.path(), {.transform = transforms::RandomCrop(20)});
  EXPECT_ERROR(folder.path("a/good.jpg: RandomCrop"), cropped.get(0));
  EXPECT_ERROR("no image 2", cropped.get(2));
}

}  // namespace
}  // namespace kiln
