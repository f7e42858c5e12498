// Orientation, the content region and --policy, through the command line.
#include <libdeflate.h>

#include <algorithm>
#include <format>
#include <set>

#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;

// Returns a PNG file with the EXIF orientation `exif_value`, which is displayed as `upright`.
std::string encode_oriented_png(const Image& upright, int exif_value) {
  // From the EXIF standard: the sides of the displayed image at which row 0 and column 0 lie.
  const bool is_transposed = exif_value >= 5;
  const bool starts_right = std::set{2, 3, 6, 7}.contains(exif_value);
  const bool starts_at_bottom = std::set{3, 4, 7, 8}.contains(exif_value);
  Image stored(is_transposed ? upright.height() : upright.width(),
               is_transposed ? upright.width() : upright.height(), upright.has_alpha());
  fill_pixels(stored, [&](int64_t x, int64_t y, int64_t c) {
    if (is_transposed) std::swap(x, y);
    return upright.pixel(starts_at_bottom ? upright.height() - 1 - y : y,
                         starts_right ? upright.width() - 1 - x : x)[c];
  });
  std::string chunk = "eXIfMM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"s +
                      static_cast<char>(exif_value) + "\0\0\0\0\0\0"s;
  const uint32_t checksum = libdeflate_crc32(0, chunk.data(), chunk.size());
  for (const int shift : {24, 16, 8, 0}) chunk += static_cast<char>(checksum >> shift);
  return encode_png(stored).insert(33, "\0\0\0\x1a"s + chunk);
}

Image make_framed_image(const Image& photo, int64_t left, int64_t top) {
  Image framed(photo.width() + left, photo.height() + top);
  fill_pixels(framed, [&](int64_t x, int64_t y, int64_t c) {
    return x < left || y < top ? 255 : photo.pixel(y - top, x - left)[c];
  });
  return framed;
}

TEST_CASE("property: every EXIF orientation gives the record of the upright image") {
  const CliFixture fixture;
  Random random(0);
  for (const bool has_alpha : {false, true}) {
    const int64_t width = 130 + random.sample_uniform_int(70);
    const Image upright =
        make_random_image(width, 96 + random.sample_uniform_int(30), 0, has_alpha);
    for (int value = 1; value <= 8; ++value)
      fixture.write(std::format("images/{}.png", value), encode_oriented_png(upright, value));
    const std::vector<Json> records = fixture.detect("images --views 1").parse_records();
    REQUIRE(records.size() == 8);
    REQUIRE(records[0]["logit"].is_number());
    for (int value = 1; value <= 8; ++value) {
      Json expected = records[0];
      expected["path"] = std::format("images/{}.png", value);
      expected["orientation"] = value;
      CHECK(records[value - 1] == expected);
    }
  }
}

TEST_CASE("detect, smash and explain use the content region of the oriented image") {
  const CliFixture fixture;
  fixture.write("page.png", encode_oriented_png(
                                make_framed_image(read_image(fixture / "a.png").image, 50, 30), 6));
  const std::vector<Json> records = fixture.detect("a.png page.png").parse_records();
  CHECK(records.at(1)["logit"] == records.at(0)["logit"]);
  CHECK(fixture.run("detect page.png --model model --format csv").stdout_text ==
        Containing{",6,50,30,130,100,4"});
  CHECK(fixture.run("explain page.png --model model --map-views 1 --out why.html").stdout_text ==
        Containing{"(region 130x100 at 50,30)"});
  REQUIRE(fixture.run("smash a.png --model model --out alone").exit_status == 0);
  REQUIRE(fixture.run("smash page.png --model model --out page").exit_status == 0);
  CHECK(read_text_file(fixture / "page/rich.png") == read_text_file(fixture / "alone/rich.png"));
}

TEST_CASE("eval has the logits of --policy benchmark, and the verdicts of the default policy") {
  const CliFixture fixture;
  std::string list = "path,label,set\n";  // One set per image, so that each verdict has a row.
  for (int i = 0; i < 8; ++i) {
    const Image photo = make_random_image(130, 100, i);
    fixture.write(
        std::format("images/{}.png", i),
        i % 2 == 0 ? encode_oriented_png(photo, 6) : encode_png(make_framed_image(photo, 90, 90)));
    list += std::format("images/{0}.png,{1},{0}\n", i, i / 4);
  }
  fixture.write("list.csv", list);
  std::vector<double> logits;
  for (const Json& record : fixture.detect("images --views 2").parse_records())
    logits.push_back(record["logit"]);
  std::vector<double> sorted_logits = logits;
  std::ranges::sort(sorted_logits);
  const double threshold = sorted_logits.at(3);
  Model model = load_model(fixture / "model");
  model.calibration = Calibration{.lower_threshold = threshold, .upper_threshold = threshold};
  fixture.write("model", serialize_model(model));

  const Json output = Json::parse(fixture
                                      .run("eval --data list.csv --model model --views 2 --format "
                                           "json --bootstrap 0 --scores scores.csv")
                                      .stdout_text);
  const std::string scores = read_text_file(fixture / "scores.csv");
  const std::vector<Json> records =
      fixture.detect("images --views 2 --policy benchmark").parse_records();
  REQUIRE(records.size() == 8);
  for (size_t i = 0; i < 8; ++i) {
    CHECK(output["results"].at(i)[i < 4 ? "accused" : "caught"] == (logits[i] > threshold ? 1 : 0));
    CHECK(records[i]["orientation"] == 1);
    CHECK(records[i]["logit"] != logits[i]);
    CHECK(scores.contains(std::format("{}", records[i]["logit"].get<double>())));
  }
}

}  // namespace
}  // namespace patchcraft::tests
