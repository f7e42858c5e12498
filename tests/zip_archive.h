// Builds zip archives, such as PyTorch checkpoints, for the tests and the fuzzer.
#pragma once

#include <zip.h>

#include <map>
#include <stdexcept>
#include <string>

namespace patchcraft::tests {

// `files` maps each entry's name to its content.
inline std::string make_zip_archive(const std::map<std::string, std::string>& files,
                                    zip_int32_t method = ZIP_CM_STORE) {
  zip_source_t* memory = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_source_keep(memory);  // Closing the archive would free it.
  zip_t* zip = zip_open_from_source(memory, ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : files) {
    zip_source_t* content = zip_source_buffer(zip, bytes.data(), bytes.size(), 0);
    zip_set_file_compression(zip, zip_file_add(zip, name.c_str(), content, 0), method, 0);
  }
  zip_stat_t status;
  if (zip_close(zip) != 0 || zip_source_stat(memory, &status) != 0 || zip_source_open(memory) != 0)
    throw std::logic_error("libzip cannot write to memory");
  std::string archive(status.size, '\0');
  zip_source_read(memory, archive.data(), archive.size());
  zip_source_free(memory);
  return archive;
}

}  // namespace patchcraft::tests
