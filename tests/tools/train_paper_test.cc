// The example tools/examples/train_paper.cc.
#include <algorithm>

#include "patchcraft/models/model.h"
#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("train_paper trains the paper's network, and detect reads its model file") {
  CHECK(std::ranges::count(read_text_file("tools/examples/train_paper.cc"), '\n') <= 150);

  const CliFixture fixture;
  fixture.write("data/real/a.png", encode_png(make_random_image(40, 40, 1)));
  fixture.write("data/fake/b.jpg", encode_jpeg(make_random_image(20, 40, 2), 30));
  fixture.write("data/fake/empty.png", "");
  const std::string program = R"sh("$(dirname "$(readlink patchcraft)")/examples/train_paper")sh";
  const ProcessResult result = fixture.run_shell(program + " data trained 2");
  REQUIRE(result.exit_status == 0);
  CHECK(result.stderr_text == Containing{"skipping data/fake/empty.png"});
  const auto parse_loss = [&](const std::string& prefix) {
    return std::stod(result.stdout_text.substr(result.stdout_text.find(prefix) + prefix.size()));
  };
  CHECK(parse_loss("epoch 2: loss") < parse_loss("epoch 1: loss"));

  const Model model = load_model(fixture / "trained");
  CHECK(model.network->count_parameters() == 119'169);
  CHECK(fixture.run("detect a.png --model trained --views 1").stdout_text ==
        Containing{model.compute_hash()});

  CHECK(fixture.run_shell(program + " data trained 1").stderr_text == Containing{"already exists"});
  CHECK(fixture.run_shell(program + " data other 0").stderr_text == Containing{"usage"});
}

}  // namespace
}  // namespace patchcraft::tests
