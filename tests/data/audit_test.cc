#include "data/dataset/audit.h"

#include "data/image/decode.h"
#include "data/image/distortion_chain.h"
#include "data/image/distortions.h"
#include "patchcraft/training/training_split.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;

FileHeader parse_header(const std::string& bytes) {
  const TemporaryDirectory directory;
  return read_file_header(directory.write("file", bytes));
}

std::string make_exif(char orientation) {
  return "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"s + orientation + "\0\0\0\0\0\0"s;
}

std::string make_oriented_jpeg(char orientation) {
  return encode_jpeg(make_random_image(3, 2, 0), 80)
      .insert(2,
              "\xff\xe1\0\x22"
              "Exif\0\0"s +
                  make_exif(orientation));
}

// Returns the metadata of a HEIF file whose primary image has `properties`. An earlier item, such
// as a thumbnail, is rotated by 180 degrees.
std::string make_heif(const std::string& brand, const std::vector<std::string>& properties) {
  const auto make_box = [](const std::string& content) {  // `content` starts with the name.
    return "\0\0\0"s + static_cast<char>(4 + content.size()) + content;
  };
  std::string ipco = "ipco" + make_box("irot\x02");
  std::string ipma =
      "ipma\0\0\0\0\0\0\0\x02\0\x01\x01\x81\0\x02"s + static_cast<char>(properties.size());
  for (size_t i = 0; i < properties.size(); ++i) {
    ipco += make_box(properties[i]);
    ipma += static_cast<char>(0x82 + i);
  }
  return make_box("ftyp" + brand + "\0\0\0\0"s + brand) +
         make_box("meta\0\0\0\0"s + make_box("pitm\0\0\0\0\0\x02"s) +
                  make_box("iprp" + make_box(ipco) + make_box(ipma)));
}

Image make_smooth_image(uint64_t seed) {
  return resize_image(make_random_image(6, 6, seed), 96, 96);
}

TEST_CASE("a distortion chain has a canonical name, and applies its steps in order") {
  const std::vector<DistortionChain> chains =
      parse_distortions("None, Resize:.50+jpeg:85 ,blur:1.0");
  REQUIRE(chains.size() == 3);
  CHECK(chains[0].is_identity());
  CHECK(chains[1].name() == "resize:0.5+jpeg:85");
  const Image image = make_random_image(41, 30, 0);
  CHECK(
      has_same_pixels(chains[1].apply(image), apply_jpeg_compression(scale_image(image, 0.5), 85)));
  CHECK(has_same_pixels(chains[2].apply(image), apply_gaussian_blur(image, 1)));
  CHECK(get_error_message([&] { DistortionChain("resize:2").apply(image, {2000}); }) ==
        Containing{"--max-pixels"});
  for (const char* invalid_text :
       {"", "none,", "jpeg", "jpeg:0", "jpeg:9.5", "blur:nan", "blur:-1", "resize:0", "webp:80"})
    CHECK(get_error_message([&] { parse_distortions(invalid_text); }) == Containing{"is none of"});
  CHECK(get_error_message([] { parse_distortions("blur:1,blur:1.0"); }) == Containing{"twice"});
}

TEST_CASE("a header gives the size and the JPEG quality") {
  for (const int quality : {10, 50, 75, 96, 100}) {
    const FileHeader header = parse_header(encode_jpeg(make_random_image(30, 20, 0), quality));
    CHECK(header.jpeg_quality == quality);
    CHECK((header.format == "jpeg" && header.width == 30 && header.height == 20));
  }
  const FileHeader png = parse_header(encode_png(make_random_image(30, 20, 0)));
  CHECK((png.format == "png" && png.width == 30 && png.height == 20 && png.jpeg_quality == 0));
}

TEST_CASE("the orientation is read from EXIF and HEIF metadata, and applied") {
  // The stored rows are 0 1 2 and 3 4 5.
  Image image(3, 2);
  fill_pixels(image, [](int64_t x, int64_t y, int64_t /*channel*/) { return '0' + 3 * y + x; });
  const auto format_oriented_pixels = [&](const std::string& file) {
    const Image oriented = apply_orientation(image, parse_header(file).orientation);
    std::string digits;
    for (size_t i = 0; i < 6; ++i) digits += static_cast<char>(oriented.bytes()[3 * i]);
    return digits;
  };
  char orientation_code = 0;
  for (const std::string expected :
       {"012345", "210543", "543210", "345012", "031425", "304152", "524130", "251403", "012345"})
    CHECK(format_oriented_pixels(make_oriented_jpeg(++orientation_code)) == expected);
  CHECK(format_oriented_pixels(make_exif(6)) == "304152");
  const std::string exif_segment = "\xff\xe1\0\x22"s + "Exif\0\0"s + make_exif(6);
  CHECK(format_oriented_pixels(make_oriented_jpeg(1).insert(2, exif_segment)) == "304152");
  CHECK(format_oriented_pixels(encode_png(image).insert(33,
                                                        "\0\0\0\x1a"
                                                        "eXIf"s +
                                                            make_exif(6) + "1234")) == "304152");
  CHECK(format_oriented_pixels("RIFF\0\0\0\0WEBPVP8X\x01\0\0\0\x08\0EXIF\x1a\0\0\0"s +
                               make_exif(6)) == "304152");
  CHECK(format_oriented_pixels(make_heif("avif", {})) == "012345");
  CHECK(format_oriented_pixels(make_heif("heic", {"irot\x03"})) == "304152");
  CHECK(format_oriented_pixels(make_heif("avif", {"irot\x01", "imir\x01"})) == "524130");
  CHECK(format_oriented_pixels(make_heif("avif", {"imir\x01", "irot\x01"})) == "031425");

  // libheif rotates an image that it crops, and libavif does not. The stored size is 4x2.
  const auto make_cropped_heif = [](const std::string& brand, char width) {
    return make_heif(brand,
                     {"ispe\0\0\0\0\0\0\0\x04\0\0\0\x02"s,
                      "clap\0\0\0"s + width + "\0\0\0\x01\0\0\0\x02\0\0\0\x01"s, "irot\x03"});
  };
  CHECK(format_oriented_pixels(make_cropped_heif("heic", 3)) == "012345");
  CHECK(format_oriented_pixels(make_cropped_heif("heic", 4)) == "304152");
  CHECK(format_oriented_pixels(make_cropped_heif("avif", 3)) == "304152");
}

TEST_CASE("read_file_header does not throw for a malformed header") {
  Random random(0);
  for (const std::string& file : {make_oriented_jpeg(6), encode_png(make_random_image(3, 2, 0)),
                                  make_exif(3), make_heif("heic", {"irot\x01", "imir\x01"})}) {
    for (int iteration = 0; iteration < 20; ++iteration) {
      CHECK_NOTHROW(parse_header(mutate_bytes(file, random)));
      CHECK_NOTHROW(parse_header(file.substr(0, random.sample_uniform_int(std::ssize(file)))));
    }
  }
}

TEST_CASE("a file property is a shortcut if its leave-one-out accuracy is significant") {
  const auto find_in_generated_headers = [](const auto& make_header) {
    std::vector<LabelledHeader> files;
    files.reserve(400);
    for (int i = 0; i < 400; ++i) files.push_back({make_header(i, i % 4 == 0), i % 4 == 0});
    return find_shortcuts(files);
  };
  // Neither unique sizes nor class imbalance may raise the accuracy.
  Random random(0);
  const std::vector<Shortcut> insignificant = find_in_generated_headers([&](int i,
                                                                            bool /*generated*/) {
    return FileHeader{"jpeg", 600 + i, 700, 70 + static_cast<int>(random.sample_uniform_int(5))};
  });
  REQUIRE(insignificant.size() == 3);
  for (const Shortcut& shortcut : insignificant) CHECK(shortcut.accuracy < 0.6);
  CHECK(format_shortcut_warning(insignificant).empty());

  const std::vector<Shortcut> significant = find_in_generated_headers([](int i, bool generated) {
    return generated ? FileHeader{i % 8 == 0 ? "png" : "jpeg", 512, 512, i % 8 == 0 ? 0 : 75}
                     : FileHeader{"jpeg", 600 + i, 500, 75};
  });
  CHECK(significant.at(0).accuracy == doctest::Approx(0.75));
  CHECK(significant.at(1).accuracy == doctest::Approx(0.5));
  CHECK(format_shortcut_warning(significant) ==
        Containing{"file format (75 % accuracy) or image size (100 % accuracy)"});
}

TEST_CASE("an audit finds unreadable files, duplicates, imbalance and shortcuts") {
  const TemporaryDirectory directory;
  for (int i = 0; i < 8; ++i) {
    directory.write("train/real/" + std::to_string(i), encode_jpeg(make_smooth_image(i), 90));
    directory.write("train/fake/" + std::to_string(i), encode_png(make_smooth_image(10 + i)));
  }
  directory.write("train/fake/copy.png",
                  encode_png(apply_jpeg_compression(make_smooth_image(0), 90)));
  directory.write("val/real/shrunk.jpg", encode_jpeg(scale_image(make_smooth_image(1), 0.75), 90));
  directory.write("val/real/empty.jpg", "");
  const Dataset data = find_dataset(directory.path());
  const Audit audit = audit_dataset(data, kDefaultMaxPixels, 2, [] {});

  REQUIRE(audit.errors.size() == 1);
  CHECK(data.samples[audit.errors.begin()->first].path == "val/real/empty.jpg");
  CHECK(audit.class_counts.at(Split::train) == std::array<int64_t, 2>{8, 9});
  REQUIRE(audit.duplicates.size() == 2);
  const Duplicates& leak = audit.duplicates[0];
  CHECK((leak.spans_splits && !leak.is_identical && !leak.has_both_labels));
  CHECK(data.samples[leak.sample_indices.at(0)].path == "train/real/1");
  const Duplicates& copy = audit.duplicates[1];
  CHECK((!copy.spans_splits && copy.is_identical && copy.has_both_labels));
  CHECK(audit.warnings.at(4) == Containing{"of the val images, 100 % are real"});
  CHECK(audit.warnings.at(5) == Containing{"file format (100 % accuracy) alone"});
  directory.write("val/fake/new.png", encode_png(make_smooth_image(30)));
  const TrainingData split = split_for_training({directory / "train", "", 0.1, 0});
  CHECK(split.notes.back() == Containing{"file format (100 % accuracy) alone"});
}

TEST_CASE("an audit counts damaged but readable files, and not other notes") {
  const TemporaryDirectory directory;
  const std::string jpeg = encode_jpeg(make_random_image(96, 256, 0), 90);
  directory.write("real/intact.jpg", jpeg);
  directory.write("real/truncated.jpg", jpeg.substr(0, jpeg.size() - 200));
  // An acTL chunk marks a PNG as animated, which gives a note too.
  const std::string animation_chunk = "\0\0\0\0acTL\0\0\0\0"s;
  directory.write("fake/animated.png",
                  encode_png(make_smooth_image(1)).insert(33, animation_chunk));
  const Dataset data = find_dataset(directory.path());
  REQUIRE_FALSE(read_image(data.get_path(0)).note.empty());
  const Audit audit = audit_dataset(data, kDefaultMaxPixels, 1, [] {});

  CHECK(audit.errors.empty());
  REQUIRE(audit.damage_notes.size() == 1);
  const auto& [sample_index, note] = *audit.damage_notes.begin();
  CHECK(data.samples[sample_index].path == "real/truncated.jpg");
  CHECK(note == Containing{"16 of 256 rows are lost"});
  CHECK(audit.warnings.at(0) == "WARNING: damaged but readable files: 1");
}

}  // namespace
}  // namespace patchcraft::tests
