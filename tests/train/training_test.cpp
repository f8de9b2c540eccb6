#include <kiln/kiln.h>

#include "expect_error.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

// Noise, in which the second class is brighter.
data::TensorDataset two_classes(int64_t count) {
  Generator generator(1);
  const GeneratorScope scope(generator);
  const Tensor labels = randint(2, {count});
  return data::TensorDataset(randn({count, 1, 8, 8}) + labels.reshape({-1, 1, 1, 1}), labels);
}

struct Job {
  explicit Job(int64_t samples = 40) : loader(two_classes(samples), {.batch_size = 8, .shuffle = true}) {
    checkpoint.track("model", model).track("optimizer", optimizer).track("schedule", schedule).track("loader", loader);
    checkpoint.track("steps", steps).track("loss", last_loss).expect("epochs", "3");
  }

  void train(FunctionRef<void()> after_step) {
    while (loader.epoch() < 3) {
      for (auto [images, labels] : loader) {
        optimizer.zero_grad();
        const Tensor loss = cross_entropy(model(images + (0.1 * randn_like(images))), labels);
        loss.backward();
        optimizer.step();
        schedule.step();
        ++steps;
        last_loss = loss.item();
        after_step();
      }
    }
  }

  data::DataLoader loader;
  nn::Sequential model{nn::Conv2d(1, 16, 3, {.padding = 1}),
                       nn::BatchNorm2d(16),
                       nn::ReLU(),
                       nn::MaxPool2d(2),
                       nn::Flatten(),
                       nn::Linear(256, 2)};
  optim::SGD optimizer{model.parameters(), {.momentum = 0.9}};
  optim::OneCycleLR schedule{optimizer, 0.02, 3 * loader.size()};
  int64_t steps = 0;
  double last_loss = 0;
  Checkpoint checkpoint;
};

class Training : public ::testing::Test {
 protected:
  Training() { manual_seed(0); }

  std::string bytes_of(const Job& job) const {
    job.checkpoint.save(folder.path("bytes"));
    return folder.read("bytes");
  }

  ScratchFolder folder;
};

TEST_F(Training, LearnsAndCreatesNoPrimitiveAfterItsFirstSteps) {
  Job job;
  int64_t misses = 0;
  job.train([&] {
    if (job.steps == 2) misses = cache::total().misses;
  });
  EXPECT_EQ(cache::total().misses, misses);
  EXPECT_LT(job.last_loss, 0.1);
}

TEST_F(Training, ResumesWithTheSameBitsFromAnyStep) {
  Job whole;
  whole.train([&] { whole.checkpoint.save(folder.path(std::to_string(whole.steps))); });
  const std::string expected = bytes_of(whole);
  for (const int step : {1, 5, 7, 15}) {
    manual_seed(step);
    Job resumed;
    resumed.checkpoint.load(folder.path(std::to_string(step)));
    EXPECT_EQ(resumed.steps, step);
    resumed.train([] {});
    EXPECT_TRUE(bytes_of(resumed) == expected) << step;
  }
}

TEST_F(Training, ACheckpointThatDoesNotFitChangesNothing) {
  const std::string path = folder.path("checkpoint");
  Job trained;
  trained.train([] {});
  trained.checkpoint.save(path);

  Job job(48);
  const std::string before = bytes_of(job);
  const auto expect_refused = [&](const std::string& file, const std::string& message) {
    EXPECT_ERROR(message, job.checkpoint.load(file));
    EXPECT_TRUE(bytes_of(job) == before) << message;
  };
  const auto altered = [&](const Metadata& metadata, StateDict extra = {}) {
    extra.merge(load(path));
    save(extra, folder.path("altered"), metadata);
    return folder.path("altered");
  };
  expect_refused(path, "\"loader\" in " + path + " does not fit");
  expect_refused(altered({}), "is not a training checkpoint");
  expect_refused(altered({{"kiln.checkpoint", "2"}}), "has format version 2");
  expect_refused(altered({{"kiln.checkpoint", "1"}}), "without the setting epochs");
  expect_refused(altered({{"kiln.checkpoint", "1"}, {"setting.epochs", "9"}}), "epochs 9, but this run has epochs 3");
  expect_refused(altered(load_metadata(path), {{"teacher.weight", ones({1})}}), "\"teacher\", which this run does not");
  expect_refused(folder.write("cut", folder.read("checkpoint").substr(0, 4000)), folder.path("cut"));

  EXPECT_ERROR("\"random\" is tracked already", job.checkpoint.track("random", job.steps));
  EXPECT_ERROR("hold a dot", job.checkpoint.track("a.b", job.steps));
}

TEST_F(Training, ACheckpointRestoresAUsersPartThatChangedBeforeItThrew) {
  struct Part {
    StateDict state_dict() const { return {{"value", full({}, value)}}; }
    void load_state_dict(const StateDict& state) {
      value = state.at("value").item();
      if (value < 0) throw Error("a negative value");
    }
    double value = -1;
  } part;
  Checkpoint checkpoint;
  checkpoint.track("part", part).save(folder.path("checkpoint"));
  part.value = 5;
  EXPECT_ERROR("nothing was loaded. a negative value", checkpoint.load(folder.path("checkpoint")));
  EXPECT_EQ(part.value, 5);
}

TEST(ProgressBar, PrintsALineForEachTenthWhenNotOnATerminal) {
  ::testing::internal::CaptureStderr();
  ProgressBar bar("epoch 1", 40, {.initial = 20});
  ProgressBar silent("silent", 20, {.disable = true});
  for (int step = 0; step < 21; ++step) {
    bar.update({{"loss", step}});
    silent.update();
  }
  const std::string text = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(text, '\n'), 5);
  EXPECT_THAT(text, ContainsRegex("^epoch 1  24/40  loss 1.500  [0-9.]+ steps/s  [0-9:]+ left\n"));
  EXPECT_THAT(text, ContainsRegex("40/40  loss 17.50  [0-9.]+ steps/s  in [0-9:]+\n$"));
  EXPECT_THAT(text, Not(HasSubstr("\r")));
  EXPECT_ERROR("initial must be from 0 to the total", ProgressBar("", 2, {.initial = 3}));
}

}  // namespace
}  // namespace kiln
