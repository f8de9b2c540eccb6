#include "shape_tag.h"

#include <utility>

#include "registry.h"
#include "signature_cache.h"

namespace kiln::cache {
namespace {

thread_local ShapeTag* current_tag = nullptr;

}  // namespace

ShapeTag* ShapeTag::current() { return current_tag; }

std::shared_ptr<ShapeTag> ShapeTag::capture() {
  return current_tag == nullptr ? nullptr : current_tag->shared_from_this();
}

void ShapeTag::retire() {
  retired_ = true;
  for (SignatureCache* cache : all_caches()) cache->release(*this);
}

ResumedScope::ResumedScope(ShapeTag* tag) : outer_(std::exchange(current_tag, tag)) {}
ResumedScope::~ResumedScope() { current_tag = outer_; }

struct ShapeLimit::State {
  int64_t capacity = 0;
  std::mutex mutex;
  std::vector<std::shared_ptr<ShapeTag>> kept;  ///< Least recently used first.
};

ShapeLimit::ShapeLimit(int64_t shapes) : state_(std::make_unique<State>()) {
  require(shapes >= 1, "cache::ShapeLimit: it must keep at least 1 shape, but was given {}", shapes);
  state_->capacity = shapes;
}

ShapeLimit::~ShapeLimit() {
  for (const auto& tag : state_->kept) tag->retire();
}

int64_t ShapeLimit::shapes_held() const {
  const std::scoped_lock lock(state_->mutex);
  return std::ssize(state_->kept);
}

ShapeScope::ShapeScope(ShapeLimit& limit, std::span<const int64_t> shape) : outer_(current_tag) {
  std::shared_ptr<ShapeTag> oldest;
  {
    const std::scoped_lock lock(limit.state_->mutex);
    auto& kept = limit.state_->kept;
    const auto found =
        std::ranges::find_if(kept, [&](const auto& tag) { return std::ranges::equal(tag->shape(), shape); });
    if (found != kept.end()) {
      std::rotate(found, found + 1, kept.end());
    } else {
      kept.push_back(std::make_shared<ShapeTag>(shape));
    }
    tag_ = kept.back();
    if (std::ssize(kept) > limit.state_->capacity) {
      oldest = kept.front();
      kept.erase(kept.begin());
    }
  }
  if (oldest) oldest->retire();
  current_tag = tag_.get();
}

ShapeScope::~ShapeScope() { current_tag = outer_; }

}  // namespace kiln::cache
