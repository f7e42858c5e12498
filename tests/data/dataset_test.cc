#include "data/dataset/dataset.h"

#include <filesystem>
#include <set>

#include "data/dataset/loader.h"
#include "data/image/decode.h"
#include "patchcraft/training/training_split.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

namespace fs = std::filesystem;
using Lines = std::vector<std::string>;

// Returns "path label" for each sample.
Lines format_samples(const Dataset& data) {
  Lines lines;
  for (const Sample& sample : data.samples)
    lines.push_back(sample.path + (sample.generated ? " 1" : " 0"));
  return lines;
}

class DatasetFixture : public TemporaryDirectory {
 public:
  explicit DatasetFixture(const Lines& names) {
    for (uint64_t seed = 0; const std::string& name : names)
      write(name, encode_png(make_random_image(16, 16, seed++)));
  }

  TrainingData split_dataset(const std::string& data = "", const std::string& validation = "",
                             uint64_t seed = 0) const {
    return split_for_training(
        {*this / data, validation.empty() ? "" : *this / validation, 0.1, seed});
  }
};

TEST_CASE("labels come from the directories of every known layout") {
  const DatasetFixture fixture({"a/0_real/1.png", "a/1_fake/1.JPEG", "b/ai/1.png", "b/nature/1.png",
                                "c/FAKE/nature/1.png", "c/Real/deep/1.png", "d/1.png"});
  const Dataset dataset = find_dataset(fixture.path());
  CHECK(format_samples(dataset) == Lines{"a/0_real/1.png 0", "a/1_fake/1.JPEG 1", "b/ai/1.png 1",
                                         "b/nature/1.png 0", "c/FAKE/nature/1.png 1",
                                         "c/Real/deep/1.png 0"});
  CHECK(dataset.notes ==
        Lines{"left out 1 images of unknown class in d/; --real or --generated includes them"});
  CHECK(get_error_message([&] { find_dataset(fixture / "d"); }) == Containing{"real and fake"});
}

TEST_CASE("val and test directories are never trained on, even with a class named train") {
  const DatasetFixture fixture({"train/train/0_real/1.png", "train/cat/1_fake/1.png",
                                "val/train/0_real/1.png", "val/cat/1_fake/1.png",
                                "test/0_real/1.png", "1_fake/Test/1.png"});
  const TrainingData data = fixture.split_dataset();
  CHECK(format_samples(data.train) ==
        Lines{"train/cat/1_fake/1.png 1", "train/train/0_real/1.png 0"});
  CHECK(format_samples(data.validation) ==
        Lines{"val/cat/1_fake/1.png 1", "val/train/0_real/1.png 0"});
  CHECK(fixture.split_dataset("train/").validation.get_path(0) == fixture / "val/cat/1_fake/1.png");
  CHECK(get_error_message([&] { fixture.split_dataset("val/"); }) ==
        Containing{"never trained on"});
  CHECK(get_error_message([&] { fixture.split_dataset("train/cat"); }) ==
        Containing{"no real images"});
}

TEST_CASE("without a validation split, a seeded random 10 % of each class is held out") {
  Lines names;
  for (int i = 0; i < 70; ++i)
    names.push_back((i < 50 ? "real/" : "fake/") + std::to_string(i) + ".png");
  const DatasetFixture fixture(names);
  const TrainingData data = fixture.split_dataset();
  CHECK(data.validation.count_class(false) == 5);
  CHECK(data.validation.count_class(true) == 2);
  std::set<std::string> paths;
  for (const Dataset* part : {&data.train, &data.validation}) {
    for (const Sample& sample : part->samples) CHECK(paths.insert(sample.path).second);
  }
  CHECK(paths.size() == 70);
  CHECK(format_samples(fixture.split_dataset().validation) == format_samples(data.validation));
  CHECK(format_samples(fixture.split_dataset("", "", 1).validation) !=
        format_samples(data.validation));
}

TEST_CASE("validation images inside the training directory are not trained on") {
  const DatasetFixture fixture({"real/1.png", "fake/1.png", "mine/real/1.png", "mine/fake/1.png"});
  CHECK(format_samples(fixture.split_dataset("", "mine").train) ==
        Lines{"fake/1.png 1", "real/1.png 0"});
  CHECK(get_error_message([&] { fixture.split_dataset("mine", "mine"); }) ==
        Containing{"validation or test images too"});
  for (const std::string label : {"real", "fake"}) {
    fs::create_directories(fixture / ("links/val/" + label));
    fs::create_symlink(fixture / (label + "/1.png"),
                       fixture / ("links/val/" + label + "/link.png"));
  }
  CHECK(format_samples(fixture.split_dataset().train) ==
        Lines{"mine/fake/1.png 1", "mine/real/1.png 0"});
}

TEST_CASE("a held-out directory is recognized by its aliases, through links and from inside") {
  const DatasetFixture fixture({"a/train/cat/real/1.png", "a/train/cat/fake/1.png",
                                "a/val/cat/real/1.png", "a/val/cat/fake/1.png",
                                "AI/train_set/nature/1.png", "AI/train_set/ai/test_tube/1.png",
                                "AI/val2017/ai/1.png", "AI/test-images/ai/1.png"});
  fs::create_directory_symlink(fixture / "a/val", fixture / "link");
  fixture.write("list.csv", "path,label\na/val/cat/real/1.png,0\na/val/cat/fake/1.png,1\n");
  for (const std::string data : {"a/val/cat", "link", "list.csv"})
    CHECK(get_error_message([&] { fixture.split_dataset(data); }) ==
          Containing{"never trained on"});
  CHECK(fixture.split_dataset("a/train/cat").validation.get_path(0) ==
        fixture / "a/val/cat/fake/1.png");
  CHECK(format_samples(fixture.split_dataset().train) ==
        Lines{"AI/train_set/ai/test_tube/1.png 1", "AI/train_set/nature/1.png 0",
              "a/train/cat/fake/1.png 1", "a/train/cat/real/1.png 0"});
}

TEST_CASE("each class needs a readable image in each split, and the holdout finds one") {
  const DatasetFixture fixture({"real/1.png", "real/2.png", "fake/1.png", "fake/2.png"});
  for (int i = 3; i < 9; ++i) fixture.write("real/" + std::to_string(i) + ".png", "corrupt");
  for (uint64_t seed = 0; seed < 10; ++seed)
    CHECK(get_error_message([&] { fixture.split_dataset("", "", seed); }) == "no error");
  for (const char* name : {"fake/1.png", "fake/2.png"}) fixture.write(name, "corrupt");
  CHECK(get_error_message([&] { fixture.split_dataset(); }) ==
        Containing{"fake/2.png: not an image"});
}

TEST_CASE("a CSV file may have any separator, line endings, quoting and title rows") {
  const TemporaryDirectory directory;
  for (const std::string text :
       {"path,label\nx/a b.png,0\n\"c,\"\"d.png\",1\n",
        "\xef\xbb\xbfPath;LABEL\r\nx\\a b.png;Real\r\nc,\"d.png;FAKE",
        "My images\n\nsource\t label \tpath\t\n\t\t\nweb\t0.0\t ./x/a b.png "
        "\n\tgenerated\t\"c,\"\"d.png\"\n\n",
        "sep=;\r\"label\";\"path\"\r\"0\";\"x/a b.png\"\r1,00;c,\"d.png\r"}) {
    const Dataset dataset = find_dataset(directory.write("lists/data.csv", text));
    CHECK(format_samples(dataset) == Lines{"x/a b.png 0", "c,\"d.png 1"});
    CHECK(dataset.get_path(0) == directory / "lists/x/a b.png");
  }
}

TEST_CASE("a CSV file's splits come from its column or its directories") {
  const TemporaryDirectory directory;
  const Dataset dataset = find_dataset(directory.write(
      "data.csv", "path,label,split\n/test/a.png,0,\n/test/val/b.png,0,\n/test/c.png,1,Test\n"));
  CHECK(dataset.samples.at(0).split == Split::unmarked);
  CHECK(dataset.samples.at(1).split == Split::validation);
  CHECK(dataset.samples.at(2).split == Split::test);
  CHECK(find_dataset(directory.write("data.csv", "path,label,set\na,0,progan\nb,0,val\n"))
            .samples.at(1)
            .split == Split::validation);
}

TEST_CASE("a malformed or ambiguous CSV file is rejected with the line number") {
  const TemporaryDirectory directory;
  const auto get_error = [&](const std::string& text) {
    return get_error_message([&] { find_dataset(directory.write("data.csv", text)); });
  };
  CHECK(get_error("name,kind\na,0\n") == Containing{"--path-column"});
  CHECK(get_error("path,label,label\n") == Containing{"two columns"});
  CHECK(get_error("path,label\na,0\n./a,1\n") ==
        Containing{"a is labelled both real and generated"});
  CHECK(get_error("path,label\n") == Containing{"no images"});
  CHECK(get_error("path,label\r\na,0\r\nb,maybe\r\n") == Containing{"line 3: the label \"maybe\""});
  CHECK(get_error("path,label\na,0.5\n") == Containing{"line 2"});
  CHECK(get_error("path,label\na,1,0\n") == Containing{"more cells"});
  CHECK(get_error("path,label\n\"a,0\nb,1\n") == Containing{"line 2: a quote"});
  CHECK(get_error("path,label\ncaf\xe9.png,0\n") == Containing{"not UTF-8"});
  CHECK(get_error("\xff\xfep") == Containing{"UTF-16"});
}

TEST_CASE("the loader fills every batch, visits each sample once per epoch, and resumes exactly") {
  using Item = std::pair<int64_t, uint64_t>;
  const auto prepare = [](int64_t index, Random random) {
    return index == 3 ? throw std::runtime_error("unreadable") : Item{index, random.generate_u64()};
  };
  Loader<Item> loader(10, 4, 7, 3, prepare, 0);
  std::vector<int64_t> order;
  std::set<uint64_t> random_values;
  for (int64_t position = 0; order.size() < 36;) {
    const Loader<Item>::Batch batch = loader.load_next_batch();
    REQUIRE(batch.items.size() == 4);
    CHECK(batch.end_position - position == 4 + std::ssize(batch.unreadable_files));
    CHECK(Loader<Item>(10, 4, 7, 1, prepare, position).load_next_batch().items == batch.items);
    for (const Item& item : batch.items) {
      order.push_back(item.first);
      CHECK(random_values.insert(item.second).second);
    }
    position = batch.end_position;
  }
  for (auto epoch = order.begin(); epoch != order.end(); epoch += 9)
    CHECK(std::set(epoch, epoch + 9).size() == 9);
  CHECK_FALSE(std::equal(order.begin(), order.begin() + 9, order.begin() + 9));

  const auto always_fail = [](int64_t, Random) -> Item { throw std::runtime_error("unreadable"); };
  CHECK(get_error_message([&] { Loader<Item>(3, 4, 0, 2, always_fail, 0).load_next_batch(); }) ==
        Containing{"no image can be read"});
}

TEST_CASE("a randomly sampling loader succeeds on a small data set with one readable file") {
  const auto fail_unless_first = [](int64_t index, Random) {
    if (index != 0) throw std::runtime_error("unreadable");
    return index;
  };
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const auto choose_sample = [=](int64_t position) {
      return Random(seed, position).sample_uniform_int(4);
    };
    CHECK(
        Loader<int64_t>(4, 8, 0, 1, fail_unless_first, 0, choose_sample).load_next_batch().items ==
        std::vector<int64_t>(8));
  }
}

}  // namespace
}  // namespace patchcraft::tests
