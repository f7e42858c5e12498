#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>

#include "tests/support.h"

namespace {

doctest::TestRunStats totals{};

struct TotalsListener : doctest::IReporter {
  explicit TotalsListener(const doctest::ContextOptions& /*options*/) {}
  void test_run_end(const doctest::TestRunStats& stats) override { totals = stats; }

  void report_query(const doctest::QueryData&) override {}
  void test_run_start() override {}
  void test_case_start(const doctest::TestCaseData&) override {}
  void test_case_reenter(const doctest::TestCaseData&) override {}
  void test_case_end(const doctest::CurrentTestCaseStats&) override {}
  void test_case_exception(const doctest::TestCaseException&) override {}
  void subcase_start(const doctest::SubcaseSignature&) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData&) override {}
  void log_message(const doctest::MessageData&) override {}
  void test_case_skipped(const doctest::TestCaseData&) override {}
};

REGISTER_LISTENER("totals", 1, TotalsListener);

}  // namespace

int main(int argc, char** argv) {
  const int status = doctest::Context(argc, argv).run();
  const unsigned skipped_count = totals.numTestCases - totals.numTestCasesPassingFilters;
  if (skipped_count > 0 && !patchcraft::tests::has_external_test_data()) {
    std::puts(
        "Skipped: the tests on the released weights and public images (see docs/building.md)");
  }
  std::printf("%u passed, %u failed", totals.numTestCasesPassingFilters - totals.numTestCasesFailed,
              totals.numTestCasesFailed);
  skipped_count > 0 ? std::printf(", %u skipped\n", skipped_count) : std::printf("\n");
  if (totals.numTestCases > 0 && totals.numTestCasesPassingFilters == 0) {
    std::puts("Error: the filters select no test case");
    return 1;
  }
  return status;
}
