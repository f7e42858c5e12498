// A deliberate data race in a parallel loop, which shows that ThreadSanitizer can detect one there.
#include "kernels/threads.h"

int main() {
  int64_t last = 0;
  patchcraft::kernels::set_thread_count(2);
  patchcraft::kernels::parallel_for(1000, [&](int64_t i) { last = i; });
}
