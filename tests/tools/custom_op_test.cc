// The example tools/examples/custom_op.cc.
#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("the custom op example passes its gradient check, and computes softplus") {
  const ProcessResult result =
      CliFixture().run_shell("\"$(dirname \"$(readlink patchcraft)\")/examples/custom_op\"");
  INFO(result.stderr_text);
  CHECK(result.exit_status == 0);
  CHECK(result.stdout_text == Containing{"softplus(0) = 0.6931, derivative 0.5000"});
  CHECK(result.stdout_text == Containing{"softplus(30) = 30.0000, derivative 1.0000"});
}

}  // namespace
}  // namespace patchcraft::tests
