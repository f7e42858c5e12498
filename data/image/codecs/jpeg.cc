#include <cstdio>  // jpeglib.h needs FILE.

#include <jpeglib.h>

#include <jerror.h>

#include <algorithm>
#include <format>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.h"
#include "data/image/codecs/codecs.h"

namespace patchcraft::codecs {
namespace {

// Each scan of a progressive file is a pass over the whole image. Encoders write about ten.
constexpr int kMaxScans = 200;

// A damaged file is rejected if it has lost more than this fraction of its rows.
constexpr double kMaxLostRowFraction = 0.125;

std::string format_library_message(j_common_ptr info) {
  char message[JMSG_LENGTH_MAX];
  info->err->format_message(info, message);
  return message;
}

// A marker is 0xff followed by a code. Segments are skipped by their length, because an embedded
// thumbnail has scans too.
int64_t count_scans(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  int64_t scan_count = 0;
  for (size_t offset = 2;
       (offset = text.find('\xff', offset)) != text.npos && offset + 3 < text.size();) {
    const int code = bytes[++offset];
    if (code == JPEG_EOI) break;
    const bool is_standalone = code <= 1 || code == 0xff || (code >= JPEG_RST0 && code < JPEG_EOI);
    if (!is_standalone) offset += 1 + (bytes[offset + 1] << 8 | bytes[offset + 2]);
    scan_count += code == 0xda ? 1 : 0;
  }
  return scan_count;
}

// libjpeg fills lost blocks with constant gray, which the detector would select as low-texture
// patches. Replaces each range of lost rows by a reflection of the intact rows before it, wrapping
// around at the top. At least one row must be intact.
void conceal_lost_rows(const std::vector<bool>& is_row_lost, Image& image) {
  std::vector<int64_t> intact_rows;
  for (int64_t y = 0; y < image.height(); ++y) {
    if (!is_row_lost[y]) intact_rows.push_back(y);
  }
  size_t intact_count = 0;  // Above row y.
  size_t source_index = 0;
  for (int64_t y = 0; y < image.height(); ++y) {
    if (is_row_lost[y]) {
      source_index = (source_index == 0 ? intact_rows.size() : source_index) - 1;
      std::copy_n(image.pixel(intact_rows[source_index]), image.row_size(), image.pixel(y));
    } else {
      source_index = ++intact_count;
    }
  }
}

class JpegReader {
 public:
  explicit JpegReader(Bytes bytes) : bytes_(bytes) {
    info_.err = jpeg_std_error(&errors_);
    errors_.error_exit = [](j_common_ptr info) { get_reader(info).throw_error(); };
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0) get_reader(info).handle_warning();
    };
    info_.client_data = this;
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, bytes.data(), bytes.size());
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  DecodedImage decode(const DecodeLimits& limits) {
    jpeg_read_header(&info_, TRUE);
    if (info_.data_precision != 8) throw std::runtime_error(kPrecisionError);
    // With multiple scans libjpeg buffers every DCT coefficient, at two bytes each.
    const bool has_multiple_scans = jpeg_has_multiple_scans(&info_) != 0;
    if (has_multiple_scans && count_scans(bytes_) > kMaxScans)
      throw std::runtime_error(std::format("the file has over {} scans", kMaxScans));
    check_size_and_reserve(info_.image_width, info_.image_height,
                           3 + (has_multiple_scans ? 2 * info_.num_components : 0), limits);

    const bool is_cmyk = info_.num_components == 4;
    info_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    is_row_lost_.resize(info_.image_height);
    jpeg_start_decompress(&info_);  // With multiple scans, this reads them all.
    if (is_truncated_ && !has_all_scans()) throw_error();
    Image image(info_.output_width, info_.output_height);
    std::vector<uint8_t> cmyk_row(is_cmyk ? 4 * image.width() : 0);
    for (int64_t y = 0; y < image.height(); ++y) {
      uint8_t* row = is_cmyk ? cmyk_row.data() : image.pixel(y);
      jpeg_read_scanlines(&info_, &row, 1);
      if (is_cmyk) convert_cmyk_to_rgb(cmyk_row, image.pixel(y));
    }
    read_to_end_marker();
    if (lost_row_count_ > 0) conceal_lost_rows(is_row_lost_, image);
    const std::string note = format_damage_note();
    return {.image = std::move(image), .note = note, .is_damaged = !note.empty()};
  }

 private:
  static constexpr const char* kPrecisionError = "12-bit and 16-bit JPEG are not supported";

  static JpegReader& get_reader(j_common_ptr info) {
    return *static_cast<JpegReader*>(info->client_data);
  }

  // JPEG stores CMYK inverted (255 is no ink), so each RGB channel is its ink value times K.
  static void convert_cmyk_to_rgb(const std::vector<uint8_t>& cmyk_row, uint8_t* rgb) {
    for (size_t pixel = 0; pixel < cmyk_row.size(); pixel += 4) {
      for (size_t c = 0; c < 3; ++c)
        *rgb++ = (cmyk_row[pixel + c] * cmyk_row[pixel + 3] + 127) / 255;
    }
  }

  std::string format_last_message() {
    return format_library_message(reinterpret_cast<j_common_ptr>(&info_));
  }

  // Whether the scans so far cover every component, and every coefficient at full precision.
  bool has_all_scans() const {
    for (int c = 0; c < info_.num_components; ++c) {
      if (info_.comp_info[c].quant_table == nullptr) return false;  // Its first scan sets this.
      if (info_.coef_bits != nullptr && std::ranges::count(info_.coef_bits[c], 0) != DCTSIZE2)
        return false;
    }
    return true;
  }

  // A scan that lost synchronization may end early. The only evidence is the bytes left after it.
  void read_to_end_marker() {
    try {
      jpeg_finish_decompress(&info_);
    } catch (const std::runtime_error& error) {  // Every row has been decoded.
      if (first_warning_.empty()) first_warning_ = error.what();
    }
  }

  std::string format_damage_note() const {
    if (lost_row_count_ > 0) {
      return std::format("damaged{} file: {} of {} rows are lost, and replaced by adjacent rows",
                         is_truncated_ ? " (truncated)" : "", lost_row_count_, is_row_lost_.size());
    }
    return first_warning_.empty() ? "" : std::format("possibly damaged file ({})", first_warning_);
  }

  // After an error in a scan, decoding resumes at the next restart marker, if the file has any.
  void mark_lost_rows() {
    const int64_t mcu_height = int64_t{DCTSIZE} * info_.max_v_samp_factor;
    const int64_t begin = info_.input_iMCU_row * mcu_height;
    int64_t end = std::ssize(is_row_lost_);
    if (info_.restart_interval > 0) {
      const int64_t interval = info_.restart_interval;
      const int64_t row_length = info_.MCUs_per_row;
      // An MCU (minimum coded unit) is a block of pixels. An interval that is not a multiple of the
      // row length may start and end inside a row of MCUs.
      const int64_t mcu_row_count = interval / row_length + (interval % row_length == 0 ? 0 : 2);
      end = std::min(end, begin + mcu_row_count * mcu_height);
    }
    for (int64_t y = begin; y < end; ++y) {
      lost_row_count_ += is_row_lost_[y] ? 0 : 1;
      is_row_lost_[y] = true;
    }
    if (lost_row_count_ > kMaxLostRowFraction * info_.image_height) throw_error();
  }

  [[noreturn]] void throw_error() {
    if (is_truncated_) throw std::runtime_error(kTruncatedError);
    switch (errors_.msg_code) {
      case JERR_BAD_PRECISION:
        throw std::runtime_error(kPrecisionError);
      case JERR_SOF_UNSUPPORTED:
        throw std::runtime_error("lossless and hierarchical JPEG are not supported");
      case JERR_EMPTY_IMAGE:
        throw std::runtime_error("the header has height 0, and DNL markers are not supported");
      default:
        throw std::runtime_error(format_last_message());
    }
  }

  // After a warning libjpeg continues, and fills in the missing pixels.
  void handle_warning() {
    const bool is_in_header = is_row_lost_.empty();
    switch (errors_.msg_code) {
      case JWRN_JFIF_MAJOR:  // Cameras often cause these three, which lose no pixels.
      case JWRN_ADOBE_XFORM:
      case JWRN_NOT_SEQUENTIAL:
        return;
      case JWRN_EXTRANEOUS_DATA:  // Padding, or damage anywhere in the preceding scan.
      case JWRN_HUFF_BAD_CODE:
        if (!is_in_header && first_warning_.empty()) first_warning_ = format_last_message();
        return;
      case JWRN_JPEG_EOF:
        // libjpeg supplies the end marker. If Huffman-coded data are missing too, JWRN_HIT_MARKER
        // follows; the arithmetic decoder gives no second warning.
        is_truncated_ = true;
        if (is_in_header) throw_error();
        if (info_.arith_code != 0) mark_lost_rows();
        return;
      case JWRN_HIT_MARKER:
      case JWRN_MUST_RESYNC:
        return mark_lost_rows();
      default:
        throw_error();
    }
  }

  Bytes bytes_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  bool is_truncated_ = false;
  std::vector<bool> is_row_lost_;  // Empty until the header is read.
  int64_t lost_row_count_ = 0;
  std::string first_warning_;
};

}  // namespace

DecodedImage decode_jpeg(Bytes bytes, const DecodeLimits& limits) {
  return JpegReader(bytes).decode(limits);
}

}  // namespace patchcraft::codecs

namespace patchcraft {

std::string encode_jpeg(const Image& image, int quality) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  errors.error_exit = [](j_common_ptr common) {
    throw std::runtime_error(codecs::format_library_message(common));
  };
  jpeg_create_compress(&info);
  const codecs::UniqueHandle<jpeg_compress_struct, jpeg_destroy_compress> guard(&info);
  // Exceeds libjpeg-turbo's bound for 4:2:0, which is 3 bytes per pixel of whole 16 x 16 blocks.
  Buffer bytes(4 * (image.width() + 16) * (image.height() + 16) + 2048);
  uint8_t* start = bytes.data();
  unsigned long size = bytes.size();
  jpeg_mem_dest(&info, &start, &size);
  info.image_width = image.width();
  info.image_height = image.height();
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, quality, /*force_baseline=*/TRUE);
  jpeg_start_compress(&info, TRUE);
  for (int64_t y = 0; y < image.height(); ++y) {
    auto* row = const_cast<uint8_t*>(image.pixel(y));  // libjpeg does not write to it.
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  return {start, start + size};
}

}  // namespace patchcraft
