// The parts that need no MPI. tests/tools/mpi_test.cc runs several ranks.
#include "data/dataset/shard.h"
#include "engine/distributed/packing.h"
#include "kernels/visible_devices.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

TEST_CASE(
    "property: vectors of structs with arbitrary strings round-trip through pack and unpack") {
  Random random(0);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<UnreadableFile> files(random.sample_uniform_int(5));
    for (UnreadableFile& file : files) {
      file = {static_cast<int64_t>(random.generate_u64()),
              std::string(random.sample_uniform_int(40), '\0')};
      for (char& c : file.reason) c = static_cast<char>(random.sample_uniform_int(256));
    }
    const auto copy = distributed::unpack<std::vector<UnreadableFile>>(distributed::pack(files));
    REQUIRE(copy.size() == files.size());
    for (size_t i = 0; i < files.size(); ++i) {
      CHECK(copy[i].index == files[i].index);
      CHECK(copy[i].reason == files[i].reason);
    }
  }
}

TEST_CASE("the visible GPUs are assigned round-robin by local rank") {
  CHECK(kernels::select_local_device(3, std::nullopt) == "3");
  CHECK(kernels::select_local_device(1, "4,GPU-8932f937,6") == "GPU-8932f937");
  CHECK(kernels::select_local_device(2, "4,5") == "4");
  CHECK(kernels::select_local_device(7, "0") == "0");
  CHECK(kernels::select_local_device(1, "").empty());  // An empty list hides all devices.
}

}  // namespace
}  // namespace patchcraft::tests
