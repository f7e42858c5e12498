#include <gif_lib.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "data/image/codecs/codecs.h"

namespace patchcraft::codecs {
namespace {

// Reads record by record, because giflib's DGifSlurp would decode every frame.
class GifReader {
 public:
  explicit GifReader(Bytes bytes) : reader_{bytes} {
    const auto read = [](GifFileType* gif, GifByteType* out, int count) {
      return static_cast<GifReader*>(gif->UserData)->read_bytes(out, count);
    };
    int error = 0;
    gif_.reset(DGifOpen(this, read, &error));
    if (!gif_) throw_error(error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  DecodedImage decode(const DecodeLimits& limits) {
    if (!seek_frame()) throw std::runtime_error("the file has no frame");
    check_status(DGifGetImageDesc(gif_.get()));
    const GifImageDesc& frame = gif_->Image;
    const int64_t width = std::max(gif_->SWidth, frame.Left + frame.Width);
    const int64_t height = std::max(gif_->SHeight, frame.Top + frame.Height);
    check_size_and_reserve(width, height, /*bytes_per_pixel=*/4, limits);
    terminate_frame_data();

    Image image(width, height, /*has_alpha=*/true);
    std::ranges::fill(image.bytes(), 0);  // Transparent around the frame.
    // An interlaced frame has four passes: (first row, row step).
    using Passes = std::vector<std::pair<int, int>>;
    for (const auto& [first_row, row_step] :
         frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first_row; y < frame.Height; y += row_step)
        read_row(image.pixel(frame.Top + y, frame.Left));
    }
    std::vector<std::string> notes;
    if (get_palette() == nullptr) notes.emplace_back("no palette: indices are read as grey levels");
    if (has_another_frame()) notes.emplace_back(kFirstFrameNote);
    return {.image = std::move(image), .note = join(notes, "; ")};
  }

 private:
  static void close_file(GifFileType* gif) { DGifCloseFile(gif, nullptr); }

  [[noreturn]] void throw_error(int error) const {
    const char* message =
        reader_.position >= reader_.bytes.size() ? kTruncatedError : GifErrorString(error);
    throw std::runtime_error(message != nullptr ? message : kDamagedError);
  }

  void check_status(int status) const {
    if (status != GIF_OK) throw_error(gif_->Error);
  }

  int read_bytes(GifByteType* out, int count) {
    const auto read_count = static_cast<int>(reader_.read(out, count));
    if (read_count > 0 || count != 1 || !std::exchange(lacks_terminator_, false)) return read_count;
    *out = 0;
    return 1;
  }

  // A frame's data are sub-blocks, each a length byte and that many bytes, up to a length of 0.
  // giflib fails without that terminator even if it has every pixel. So if the file ends first, it
  // is truncated after the last complete sub-block, and read_bytes() supplies the terminator.
  void terminate_frame_data() {
    const Bytes bytes = reader_.bytes;
    size_t offset = reader_.position;
    while (offset < bytes.size() && bytes[offset] != 0 && offset + bytes[offset] < bytes.size())
      offset += 1 + bytes[offset];
    lacks_terminator_ = offset == bytes.size() || bytes[offset] != 0;
    if (lacks_terminator_) reader_.bytes = bytes.first(offset);
  }

  // The GIF87a specification requires a decoder to ignore bytes between records.
  void skip_stray_bytes() {
    const std::string_view text = as_text(reader_.bytes);
    reader_.position = std::min(text.find_first_of("!,;", reader_.position), text.size());
  }

  // Null if the file has neither a local nor a global palette.
  const ColorMapObject* get_palette() const {
    return gif_->Image.ColorMap != nullptr ? gif_->Image.ColorMap : gif_->SColorMap;
  }

  // Advances to the next frame and stores its transparent index. Returns false if there is none.
  bool seek_frame() {
    while (true) {
      skip_stray_bytes();
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      check_status(DGifGetRecordType(gif_.get(), &record));
      if (record != EXTENSION_RECORD_TYPE) return record == IMAGE_DESC_RECORD_TYPE;
      int code = 0;
      GifByteType* block = nullptr;  // A length byte, followed by the data.
      check_status(DGifGetExtension(gif_.get(), &code, &block));
      GraphicsControlBlock control;
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
          DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
        transparent_index_ = control.TransparentColor;
      }
      while (block != nullptr) check_status(DGifGetExtensionNext(gif_.get(), &block));
    }
  }

  bool has_another_frame() {
    try {
      return seek_frame();
    } catch (const std::runtime_error&) {
      return false;  // The first frame is complete, so a later error is irrelevant.
    }
  }

  void read_row(uint8_t* rgba) {
    const ColorMapObject* palette = get_palette();
    indices_.resize(gif_->Image.Width);
    check_status(DGifGetLine(gif_.get(), indices_.data(), gif_->Image.Width));
    for (const GifPixelType index : indices_) {
      GifColorType color = {index, index, index};
      if (palette != nullptr)
        color = index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
      *rgba++ = color.Red;
      *rgba++ = color.Green;
      *rgba++ = color.Blue;
      *rgba++ = index == transparent_index_ ? 0 : 255;
    }
  }

  ByteReader reader_;
  bool lacks_terminator_ = false;
  UniqueHandle<GifFileType, close_file> gif_;
  int transparent_index_ = NO_TRANSPARENT_COLOR;
  std::vector<GifPixelType> indices_;
};

}  // namespace

DecodedImage decode_gif(Bytes bytes, const DecodeLimits& limits) {
  return GifReader(bytes).decode(limits);
}

}  // namespace patchcraft::codecs
