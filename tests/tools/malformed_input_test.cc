// Small files that would need huge amounts of memory or time. The program must reject each with a
// specific message, within tight resource limits.
#include <cmath>

#include "base/text.h"
#include "patchcraft/training/checkpoint.h"
#include "tests/tools/resource_limits.h"
#include "tests/zip_archive.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;

struct MalformedInput {
  std::string bytes;
  std::string expected_message;
};

// `command` reads the file "malformed".
void check_rejected(const std::string& command, int status,
                    const std::vector<MalformedInput>& cases) {
  const CliFixture fixture;
  for (const MalformedInput& input : cases) {
    INFO(input.expected_message);
    fixture.write("malformed", input.bytes);
    const ProcessResult result = run_with_rlimits(fixture, command);
    CHECK(result.exit_status == status);
    REQUIRE(result.stdout_text.size() + result.stderr_text.size() < 1000);
    CHECK(result.stdout_text + result.stderr_text == Containing{input.expected_message});
  }
}

void check_images_rejected(const std::vector<MalformedInput>& cases) {
  check_rejected("detect malformed --model model --threads 1", 1, cases);
}

std::string repeat_text(const std::string& text, size_t count) {
  std::string repetitions;
  for (size_t i = 0; i < count; ++i) repetitions += text;
  return repetitions;
}

std::string encode_little_endian(uint64_t number, size_t size = 4) {
  return {reinterpret_cast<const char*>(&number), size};
}

std::string encode_big_endian(uint64_t number, size_t size = 4) {
  const std::string bytes = encode_little_endian(number, size);
  return {bytes.rbegin(), bytes.rend()};
}

std::string make_png_chunk(const std::string& name, const std::string& content) {
  uint32_t crc = ~0U;
  for (const uint8_t byte : name + content) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 == 1 ? 0xedb88320 : 0);
  }
  return encode_big_endian(content.size()) + name + content + encode_big_endian(~crc);
}

// 16-bit RGBA, with `block_count` * 65535 zero bytes of row data.
std::string make_png(uint32_t width, uint32_t height, bool interlaced = false,
                     size_t block_count = 1) {
  const std::string pixel_format = "\x10\6\0\0"s + (interlaced ? '\1' : '\0');
  const std::string zeros = "\0\xff\xff\0\0"s + std::string(65535, '\0');
  return "\x89PNG\r\n\x1a\n" +
         make_png_chunk("IHDR",
                        encode_big_endian(width) + encode_big_endian(height) + pixel_format) +
         make_png_chunk("IDAT",
                        "\x78\1" + repeat_text(zeros, block_count) + "\1\0\0\xff\xff\0\0\0\0"s);
}

std::string make_jpeg(const std::string& fixture, const std::string& frame_marker, uint16_t size) {
  std::string bytes = read_text_file("tests/fixtures/images/" + fixture);
  return bytes.replace(bytes.find(frame_marker) + 5, 4, repeat_text(encode_big_endian(size, 2), 2));
}

// One pixel wide and grey, in run-length coded tiles of one row, which all are the same `tile`.
std::string make_tiff(uint32_t height, uint32_t tile_width, const std::string& tile) {
  const auto make_tag = [](uint16_t name, uint32_t value, uint32_t count = 1) {
    return encode_little_endian(name, 2) + "\4\0"s + encode_little_endian(count) +
           encode_little_endian(value);
  };
  constexpr uint32_t kTableOffset = 8 + 2 + 9 * 12 + 4;
  return "II*\0\x08\0\0\0\x09\0"s + make_tag(256, 1) + make_tag(257, height) + make_tag(258, 8) +
         make_tag(259, 32773) + make_tag(262, 1) + make_tag(322, tile_width) + make_tag(323, 1) +
         make_tag(324, kTableOffset, height) + make_tag(325, kTableOffset + 4 * height, height) +
         encode_little_endian(0) +
         repeat_text(encode_little_endian(kTableOffset + 8 * height), height) +
         repeat_text(encode_little_endian(tile.size()), height) + tile;
}

std::string make_safetensors(const std::string& header) {
  return encode_little_endian(header.size(), 8) + header;
}

std::string make_single_tensor_file(const std::string& shape, const std::string& end) {
  return make_safetensors(R"({"a":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":[0,)" +
                          end + "]}}");
}

std::string replace_tensor(WeightFile file, const std::string& name, const Tensor& tensor) {
  file.tensors[name] = tensor;
  return serialize_safetensors(file);
}

std::string replace_metadata(WeightFile file, const std::string& key, const std::string& value) {
  file.metadata["patchcraft." + key] = value;
  return serialize_safetensors(file);
}

TEST_CASE("malformed input: decompression bombs") {
  check_images_rejected(
      {{make_png(100'000, 100'000), "over the limit of 250000000 pixels"},
       {make_png(250'000'000, 1), "for width and height"},
       {make_png(1, 1, /*interlaced=*/false, 3), "image data after the last row"},
       {make_png(9, 9, /*interlaced=*/true, 3), "image data after the last row"},
       {make_jpeg("baseline.jpg", "\xff\xc0", 60'000), "over the limit of 250000000 pixels"}});
  if (PATCHCRAFT_HAS_GIF)
    check_images_rejected(
        {{"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\1\0\1\0\0\2\2"s, "over the limit"}});
  if (PATCHCRAFT_HAS_BMP) {
    std::string bmp = read_text_file("tests/fixtures/images/rgb.bmp");
    check_images_rejected(
        {{bmp.replace(18, 8, repeat_text(encode_little_endian(15'000), 2)), "truncated"}});
  }
  if (PATCHCRAFT_HAS_TIFF) {
    check_images_rejected(
        {{make_tiff(50'000, 1 << 25, repeat_text("\x81\0"s, 1 << 18)), "far larger"},
         {make_tiff(50'000, 16, repeat_text("\x80", 1 << 20) + "\xf1\0"s), "overlap"}});
  }
}

TEST_CASE("malformed input: an image that is within the limits but too large for the memory" *
          doctest::skip(!can_limit_memory())) {
  check_images_rejected({{make_png(15'000, 15'000), "out of memory"}});
}

TEST_CASE("malformed input: thousands of scans are rejected before the first is decoded") {
  std::string bytes = make_jpeg("progressive.jpg", "\xff\xc2", 15'000);
  const size_t scan = bytes.find("\xff\xda");
  // An end marker inside a comment does not end the file.
  bytes.insert(bytes.size() - 2,
               "\xff\xfe\0\4\xff\xd9"s + repeat_text(bytes.substr(scan, 20), 5000));
  check_images_rejected({{bytes, "over 200 scans"}});

  // Scan markers in a comment or after the end marker are not counted.
  const std::string scans = repeat_text("\xff\xda\0\2"s, 300);
  std::string valid_bytes = read_text_file("tests/fixtures/images/progressive.jpg") + scans;
  valid_bytes.insert(2, "\xff\xfe" + encode_big_endian(2 + scans.size(), 2) + scans);
  CHECK_NOTHROW(decode_image(as_bytes(valid_bytes)));
}

TEST_CASE("malformed input: huge and deeply nested headers of weight files") {
  const auto make_checkpoint = [](const std::string& pickle) {
    return make_zip_archive({{"a/data.pkl", pickle}});
  };
  const std::string nested = std::string(2'000'000, '[') + std::string(2'000'000, ']');
  const std::string long_key = "X" + encode_little_endian(2'000'000) + std::string(2'000'000, 'k');
  const WeightFile model = to_weight_file(make_random_model({}));
  check_rejected(
      "info malformed", 2,
      {{encode_little_endian(uint64_t{1} << 50, 8) + "{}", "the limit is 4194304"},
       {make_safetensors("{\"a\":" + nested + "}"), "nested more than 16 deep"},
       {replace_metadata(model, "config", std::string(4'000'000, '[')), "config is not valid"},
       {make_safetensors("{\"a\":\"" + std::string(1'000'000, 'x')), "damaged"},
       {replace_tensor(model, std::string(1'000'000, 'x') + ".bias", Tensor::full({}, 0)),
        "to no layer"},
       {make_checkpoint(std::string(5'000'000, 'N')), "the limit is 4194304"},
       {make_checkpoint(")" + std::string(400'000, '\x85') + "."),
        "no state dict"},  // Nested tuples.
       {make_checkpoint("N" + std::string(600'000, '\x94') + "."),
        "over 500000 values"},  // The memo.
       {make_checkpoint("}(" + long_key + "q\0"s + repeat_text("h\0"s, 999'999) + "u."),
        "no state dict"}});
}

TEST_CASE("malformed input: weights with wrong shapes, huge sizes or NaNs") {
  const WeightFile model = to_weight_file(make_random_model({}));
  check_rejected(
      "detect a.png --model malformed", 2,
      {{replace_tensor(model, "fc2.weight", Tensor::full({32, 1}, 0)), "[32, 1], expected [1, 32]"},
       {make_single_tensor_file("[1000000,1000000]", "4000000000000"), "truncated"},
       {make_single_tensor_file("[18446744073709551615]", "0"), "invalid shape"},
       {make_single_tensor_file("[" + repeat_text("1,", 100'000) + "1]", "4"), "over 8 axes"},
       {replace_metadata(model, "config", R"({"patch":32,"mosaic":4000000000})"), "at most 1024"},
       {replace_metadata(model, "config", R"({"patch":1e300,"mosaic":256})"), "not valid"},
       {replace_metadata(model, "format_version", "1e300"), "not valid"},
       {replace_tensor(model, "fc2.bias", Tensor::full({1}, NAN)), "fc2.bias holds NaN"},
       {replace_tensor(model, "fc2.bias", Tensor::full({1}, 1e300, DType::f64)), "or infinity"}});

  // These are finite, and overflow only in the forward pass.
  check_rejected(
      "detect a.png --views 1 --threads 1 --model malformed", 1,
      {{replace_tensor(model, "fc2.weight", Tensor::full({1, 32}, 3e38)), "not finite"}});
}

TEST_CASE("malformed input: a checkpoint with an invalid state is not resumed") {
  Checkpoint state = create_initial_checkpoint({{"recipe", "paper"}});
  const NamedTensors parameters = state.model.network->parameters();
  state.optimizer->step(parameters, /*gradients=*/parameters);
  state.schedule.step = 1;
  const WeightFile file = parse_safetensors(as_bytes(serialize_checkpoint(state)));
  const auto replace_step = [&](const Json& step) {
    Json training = Json::parse(file.metadata.at("patchcraft.training"));
    training["schedule"]["step"] = step;
    return replace_metadata(file, "training", training.dump());
  };
  const auto replace_moment = [&](const Tensor& moment) {
    return replace_tensor(file, "optimizer/first/fc2.bias", moment);
  };
  WeightFile without_moments = file;
  without_moments.tensors.erase("optimizer/first/fc2.bias");
  without_moments.tensors.erase("optimizer/second/fc2.bias");
  const TemporaryDirectory directory;
  for (const MalformedInput& input : std::vector<MalformedInput>{
           {replace_step(1), "no error"},
           {serialize_safetensors(without_moments), "fc2.bias is missing"},
           {replace_tensor(file, "optimizer/first/other", Tensor::full({1}, 0)), "unexpected key"},
           {replace_step(-1), "schedule/step = -1 is outside"},
           {replace_step(INT64_MAX), "is outside [0, 2^56]"},
           {replace_step(1e300), "expected an integer"},
           {replace_metadata(file, "training", std::string(100, '[')), "nested"},
           {replace_moment(Tensor::full({1}, NAN)), "first/fc2.bias is not finite"},
           {replace_moment(Tensor::full({2}, 0)), "expected f32 [1]"}}) {
    CHECK(get_error_message([&] { load_checkpoint(directory.write("checkpoint", input.bytes)); }) ==
          Containing{input.expected_message});
  }
}

TEST_CASE("malformed input: tables with huge rows, cells and headers") {
  // As a list of images and as scores. Each is rejected only at its last row.
  const std::string header = "path,label,logit";
  const std::string last_row = "\na,2,0\n";
  std::string distortions = header + ",distortion";
  for (int i = 0; i < 2000; ++i) distortions += "\na,1,0,jpeg:" + std::to_string(i);
  std::vector<MalformedInput> cases = {
      {header + "\n" + std::string(1'100'000, ','), "line 2: the row has over 1048576 bytes"},
      {std::string(1'100'000, '\t') + "\n" + header + last_row, "needs a header"},
      {header + "\n" + repeat_text("real/", 100'000) + "a,1,0", "\"path\" has over 4096 bytes"},
      {header + "\na," + std::string(4000, 'x') + ",0", "is none of"},
      {header + "\n" + std::string(300'000, ' ') + "a" + std::string(300'000, '"'), "4096 bytes"},
      {header + std::string(50'000, ',') + repeat_text("\na,1,0", 20'000) + last_row,
       "line 20002"}};
  check_rejected("audit malformed", 2, cases);
  cases.push_back({distortions, "over 1000 distortions"});
  check_rejected("eval --from malformed", 2, cases);
}

TEST_CASE("malformed input: the largest scores still give a chart") {
  const CliFixture fixture;
  fixture.write("scores.csv", "path,label,logit\na,0,-1.7e308\nb,1,1.7e308\n");
  REQUIRE(run_with_rlimits(fixture, "eval --from scores.csv --report page.html").exit_status == 0);
  CHECK(read_text_file(fixture / "page.html").find("-inf") == std::string::npos);
}

}  // namespace
}  // namespace patchcraft::tests
