#include "patchcraft/detection/scorer.h"

#include <algorithm>
#include <bit>
#include <future>
#include <mutex>
#include <utility>

#include "base/mean.h"
#include "kernels/threads.h"
#include "patchcraft/models/registry.h"

namespace patchcraft {

// Dynamic batching without a worker thread: each caller appends requests to `pending_`, locks
// `device_mutex_`, and runs one batch of pending requests from any thread.
class Scorer::Batcher {
 public:
  Batcher(const Architecture& network, const Backend& backend)
      : network_(network), backend_(backend) {}

  std::vector<double> score_views(std::span<const View> views) {
    std::vector<std::future<double>> futures;
    for (const View& view : views) {
      const std::lock_guard lock(pending_mutex_);
      futures.push_back(pending_.emplace_back(&view).logit.get_future());
    }
    // score_batch() reads views only while it holds device_mutex_, so after this loop no thread
    // refers to `views`.
    for (const std::future<double>& future : futures) {
      while (future.wait_for(std::chrono::seconds(0)) != std::future_status::ready && score_batch())
        continue;
    }
    std::vector<double> logits;
    for (std::future<double>& future : futures) logits.push_back(future.get());
    return logits;
  }

 private:
  struct Request {
    const View* view;
    std::promise<double> logit = {};
  };

  // The batch size is a power of two, so that the memory pool can reuse the device buffers.
  std::vector<Request> pop_batch() {
    constexpr int64_t kMaxBatchPixelCount = int64_t{1} << 22;
    const int64_t mosaic_size = network_.config().mosaic_size;
    const size_t max_batch_size =
        std::clamp<int64_t>(kMaxBatchPixelCount / (mosaic_size * mosaic_size), 1, 64);
    const std::lock_guard lock(pending_mutex_);
    const auto end = pending_.begin() + std::bit_floor(std::min(pending_.size(), max_batch_size));
    std::vector<Request> batch(std::move_iterator(pending_.begin()), std::move_iterator(end));
    pending_.erase(pending_.begin(), end);
    return batch;
  }

  // Returns false if no request was pending.
  bool score_batch() {
    std::unique_lock device_lock(device_mutex_);
    std::vector<Request> batch = pop_batch();
    if (batch.empty()) return false;
    std::vector<double> tile_logits;
    try {
      std::vector<const View*> views;
      for (const Request& request : batch) views.push_back(request.view);
      std::vector<Tensor> inputs = network_.make_input_batch(views);
      for (Tensor& input : inputs) input = input.to(backend_.device);
      const Tensor output =
          network_.forward(Context::from_backend(backend_), normalize_inputs(std::move(inputs)));
      device_lock.unlock();  // The next batch is uploaded while this one is computed.
      tile_logits = to_vector(output);
    } catch (...) {
      for (Request& request : batch) request.logit.set_exception(std::current_exception());
      return true;
    }
    const size_t tile_count = tile_logits.size() / batch.size();
    for (size_t i = 0; i < batch.size(); ++i) {
      batch[i].logit.set_value(
          compute_mean(std::span(tile_logits).subspan(i * tile_count, tile_count)));
    }
    return true;
  }

  const Architecture& network_;
  Backend backend_;
  std::mutex device_mutex_;
  std::mutex pending_mutex_;
  std::vector<Request> pending_;
};

Scorer::Scorer(const Architecture& network, const Backend& backend)
    : network_(make_architecture(network.config())), backend_(backend) {
  check_backend(backend);
  network_->move_to(backend.device);
  network_->copy_state_from(network);
  if (backend.device != Device::cpu) batcher_ = std::make_unique<Batcher>(*network_, backend);
}

Scorer::~Scorer() = default;

std::vector<double> Scorer::score_views(std::span<const View> views) const {
  if (batcher_ != nullptr) return batcher_->score_views(views);
  std::vector<double> logits(views.size());
  const auto score_view = [&](int64_t i) {
    logits[i] = network_->compute_logit(Context::from_backend(backend_), views[i]);
  };
  // One view per thread needs no synchronization between layers. The remainder, which would leave
  // threads idle, is scored one view at a time with parallel kernels.
  const int64_t view_count = std::ssize(views);
  const int64_t parallel_count = view_count - view_count % kernels::get_thread_budget();
  kernels::parallel_tasks(parallel_count, score_view);
  for (int64_t i = parallel_count; i < view_count; ++i) score_view(i);
  return logits;
}

}  // namespace patchcraft
