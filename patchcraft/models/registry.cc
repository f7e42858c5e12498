#include "patchcraft/models/registry.h"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "patchcraft/models/paper/ablations.h"
#include "patchcraft/models/patchwise/patchwise.h"

namespace patchcraft {

std::vector<RegistryEntry>& get_registry() {
  static std::vector<RegistryEntry> registry = {
      {"paper", make_paper_architecture, {{32, 256, "none"}, {32, 256, "no-hpf"}}},
      {"patchwise", make_patchwise_architecture, {{64, 320, "none", "patchwise"}}},
  };
  return registry;
}

std::unique_ptr<Architecture> make_architecture(const ModelConfig& config) {
  constexpr int64_t kMaxMosaicSize = 1024;
  if (config.patch_size < 2 || config.patch_size > config.mosaic_size ||
      config.mosaic_size > kMaxMosaicSize || config.mosaic_size % config.patch_size != 0) {
    throw std::invalid_argument(
        std::format("invalid patch size {} and mosaic size {}: the patch size must be at least 2 "
                    "and divide the mosaic size, which must be at most {}",
                    config.patch_size, config.mosaic_size, kMaxMosaicSize));
  }
  const auto entry = std::ranges::find(get_registry(), config.architecture, &RegistryEntry::name);
  if (entry == get_registry().end())
    throw std::invalid_argument(std::format("unknown architecture {:?}", config.architecture));
  return entry->make(config);
}

}  // namespace patchcraft
