// Labels, splits and sources of directory trees and lists.
#include "data/dataset/labels.h"

#include <filesystem>
#include <format>
#include <map>
#include <set>

#include "base/text.h"
#include "data/dataset/path_index.h"
#include "data/dataset/version1.h"
#include "data/image/decode.h"
#include "patchcraft/training/training_split.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Strings = std::vector<std::string>;

// One character per directory: r(eal), g(enerated), ? (ambiguous) or - (unlabelled).
std::string format_classes(const Strings& directories, const std::string& root = "/data",
                           const ClassNames& names = {}) {
  std::string classes;
  for (const DirectoryLabels& labels : label_directories(directories, root, names))
    classes += labels.generated      ? *get_class_name(*labels.generated)
               : labels.is_ambiguous ? '?'
                                     : '-';
  return classes;
}

std::string format_splits(const Strings& directories) {
  Strings splits;
  for (const DirectoryLabels& labels : label_directories(directories, "/data", {}))
    splits.emplace_back(get_split_name(labels.split));
  return join(splits, " ");
}

std::string format_samples(const Dataset& data) {
  Strings samples;
  for (const Sample& sample : data.samples)
    samples.push_back(std::format("{}={:d}", sample.path, sample.generated));
  return join(samples, " ");
}

class DatasetFixture : public TemporaryDirectory {
 public:
  explicit DatasetFixture(const Strings& paths = {}) {
    for (const std::string& path : paths) write(path, "");
  }

  // These return the samples, or the error message.
  std::string read_tree(const DatasetOptions& options = {}) const { return read(path(), options); }
  std::string read_list(const std::string& text, const DatasetOptions& options = {}) const {
    return read(write("list.csv", text), options);
  }

 private:
  static std::string read(const std::string& path, const DatasetOptions& options) {
    std::string samples;
    const std::string error =
        get_error_message([&] { samples = format_samples(find_dataset(path, options)); });
    return samples.empty() ? error : samples;
  }
};

const std::vector<std::pair<std::string, std::string>> kClassPairs = {
    {"real", "fake"},         {"0_real", "1_fake"},
    {"nature", "ai"},         {"REAL", "generated"},
    {"real", "ai_generated"}, {"authentic", "synthetic"},
    {"human", "ai"},          {"non_ai", "ai"},
    {"RealArt", "AiArtData"}, {"Real Images", "AI-Generated Images"},
    {"1_real", "0_fake"}};

TEST_CASE("class directories are recognized under their usual names, with either separator") {
  for (const auto& [real, generated] : kClassPairs) {
    CAPTURE(real);
    CHECK(format_classes({real + "/", generated + "/cats/"}) == "rg");
    CHECK(format_classes({"C:\\sets\\" + real + "\\", "C:\\sets\\" + generated + "\\"}) == "rg");
  }
  CHECK(format_classes({"real/", "real_esrgan/", "RealVisXL/", "real_vs_fake/", "human/"}) ==
        "r----");
}

TEST_CASE("a nested class name is ignored, overrides or is ambiguous, depending on its siblings") {
  CHECK(format_classes({"real/", "fake/nature/", "fake/human/"}) == "rgg");
  CHECK(format_classes({"human/", "ai/nature/", "ai/city/"}) == "rgg");
  CHECK(format_classes({"real/", "fake/progan/0_real/", "fake/progan/1_fake/"}) == "rrg");
  CHECK(format_classes({"real/", "fake/", "fake/real/"}) == "rg?");
  CHECK(format_classes({"real/", "fake/", "fake/real/"}, "/data", {.generated = {"fake"}}) ==
        "rgg");
  CHECK(format_classes({"/generated/adm/nature/", "/generated/adm/ai/"}) == "rg");
}

TEST_CASE("a directory above all images labels them only if its name is unambiguous") {
  CHECK(format_classes({""}, "/sets/0_real") == "r");
  CHECK(format_classes({"nature/", "city/"}, "/sets/1_fake/sdxl") == "gg");
  CHECK(format_classes({""}, "/sets/val/ai") == "g");
  CHECK(format_classes({"photos/", "sdxl/"}, "/home/ai") == "--");
  CHECK(format_classes({"photos/", "sdxl/"}, "/sets/generated_images") == "--");
  CHECK(format_classes({"real/", "sdxl/"}, "/sets/fake") == "r-");
}

TEST_CASE("nature does not mean real directly inside a directory of generated images") {
  CHECK(format_classes({""}, "/sets/ai/nature") == "?");
  CHECK(format_classes({""}, "/sets/generated_images/nature") == "?");
  CHECK(format_classes({"ai/nature/"}) == "?");
  CHECK(format_classes({""}, "/sets/fake/nature") == "g");
  CHECK(format_classes({""}, "/home/ai/val/nature") == "r");
  CHECK(format_classes({""}, "/sets/ai/nature", {.real = {"nature"}}) == "r");
}

TEST_CASE("split directories are recognized, and similar class names are not") {
  CHECK(format_splits({"train/", "dev/", "eval/", "hold_out/", "Test Set/", "val2017/"}) ==
        "train val test test test val");
  CHECK(format_splits({"progan_train/", "progan_val/", "progan_testset/"}) == "train val test");
  CHECK(format_splits({"training_real/", "test_fake/"}) == "train test");
  CHECK(format_splits({"bullet_train/", "test_tube/", "flux/dev/", "flux/schnell/"}) ==
        "unmarked unmarked unmarked unmarked");
  CHECK(format_splits({"/dev/shm/real/", "/mnt/fake/"}) == "unmarked unmarked");
}

TEST_CASE("a tree that would lose a class is rejected, and flags name its directories") {
  const DatasetFixture fixture({"a/real/1.png", "a/fake/1.png", "b/real/1.png", "b/sdxl/1.png"});
  CHECK(fixture.read_tree() == Containing{"images in b/sdxl/ is unknown"});
  const std::string labelled = "a/fake/1.png=1 a/real/1.png=0 b/real/1.png=0";
  CHECK(fixture.read_tree({{.ignored = {"sdxl"}}}) == labelled);
  for (const std::string& name : {"SDXL"s, "b/sdxl/"s, fixture / "b/sdxl"})
    CHECK(fixture.read_tree({{.generated = {name}}}) == labelled + " b/sdxl/1.png=1");
  CHECK(fixture.read_tree({{{"sdxl"}, {"sdxl"}}}) == Containing{"both name"});
  fixture.write("a/fake/real/1.png", "");
  CHECK(fixture.read_tree() == Containing{"a/fake/real/ names both classes"});
}

TEST_CASE("an unlabelled sibling of both class directories is rejected until a flag names it") {
  const DatasetFixture fixture({"real/1.png", "fake/1.png", "midjourney/v6/1.png"});
  CHECK(fixture.read_tree() == Containing{"images in midjourney/v6/ is unknown"});
  CHECK(fixture.read_tree() == Containing{"--generated DIRECTORY or --ignore DIRECTORY"});
  const std::string labelled = "fake/1.png=1 real/1.png=0";
  CHECK(fixture.read_tree({{.ignored = {"midjourney"}}}) == labelled);
  CHECK(fixture.read_tree({{.generated = {"midjourney"}}}) ==
        "fake/1.png=1 midjourney/v6/1.png=1 real/1.png=0");
  // Naming both classes selects those directories and excludes their siblings.
  CHECK(fixture.read_tree({{.real = {"real"}, .generated = {"fake"}}}) == labelled);
  CHECK(format_samples(find_dataset_v1(fixture.path())) == labelled);
}

TEST_CASE("unlabelled images that are in no sibling of a class directory give a note") {
  const DatasetFixture fixture(
      {"train/real/1.png", "train/fake/1.png", "train/preview.png", "test/1.png"});
  CHECK(find_dataset(fixture.path()).notes.at(0) == Containing{"left out 2 images"});
  // No flag could select only a/preview.png.
  const DatasetFixture nested(
      {"real/1.png", "fake/1.png", "a/real/1.png", "a/fake/1.png", "a/preview.png"});
  CHECK(find_dataset(nested.path()).notes.at(0) == Containing{"left out 1 images"});
}

TEST_CASE("set and source names are equal in Unicode NFD and NFC") {
  const std::string list =
      std::format("path,label,set,source\na,0,{0},{1}\nb,0,{1},{0}\nc,0,{0},cafe\nd,0,{0},{2}\n",
                  "cafe\u0301", "caf\u00e9", "caf\xe9");
  const Dataset data = find_dataset(DatasetFixture().write("list.csv", list));
  CHECK(data.sets == Strings{"caf\u00e9"});
  CHECK(data.sources == Strings{"caf\u00e9", "cafe", "caf\xe9"});  // Invalid UTF-8 is unchanged.
}

TEST_CASE("cache directories are skipped, except by the rules of version 1") {
  const DatasetFixture fixture({"fake/.ipynb_checkpoints/1.png", "fake/1.png", "generated/1.png",
                                "real/1.png", "real/@eaDir/1.png/thumbnail.jpg"});
  CHECK(fixture.read_tree() == "fake/1.png=1 generated/1.png=1 real/1.png=0");
  CHECK(format_samples(find_dataset_v1(fixture.path())) ==
        "fake/.ipynb_checkpoints/1.png=1 fake/1.png=1 real/1.png=0 "
        "real/@eaDir/1.png/thumbnail.jpg=0");
  CHECK(fixture.read_list("path\nreal/1.png\nreal/@eaDir/1.png\n.cache/fake/1.png\n") ==
        "real/1.png=0 .cache/fake/1.png=1");
  const Dataset old_list =
      find_dataset_v1(fixture.write("old.csv", "path,label,set\nreal/a,1,dev\nreal/a,1,val\n"));
  CHECK(format_samples(old_list) == "real/a=1 real/a=1");
  CHECK(old_list.samples.at(0).split == Split::unmarked);
  CHECK(old_list.samples.at(1).split == Split::validation);
}

TEST_CASE("a file counts once, and real images that sets share stay in each set") {
  const DatasetFixture fixture({"a/real/1.png", "a/fake/1.png", "b/fake/1.png"});
  fs::create_directory_symlink("a", fixture / "latest");
  fs::create_directory_symlink("../a/real", fixture / "b/real");
  const Dataset data = find_dataset(fixture.path());
  CHECK(format_samples(data) == "a/fake/1.png=1 a/real/1.png=0 b/fake/1.png=1 b/real/1.png=0");
  CHECK(data.samples.back().is_duplicate);
  CHECK(fixture.read_list("path,label\nx.png,0\n./x.png,0\n") == "x.png=0");
  CHECK(fixture.read_list("path,label,split\nx,0,train\nx,0,test\n") ==
        Containing{"both train and test"});
  fs::create_symlink("../real/1.png", fixture / "a/fake/2.png");
  CHECK(fixture.read_tree() == Containing{"both real and generated"});
}

TEST_CASE("a list's columns and labels are read under their usual names") {
  const DatasetFixture fixture;
  for (const std::string& text :
       {"File Name,label\na,False\nb,TRUE\n"s, ",image,target\n0,a,0\n1,b,1\n"s,
        "Image\n\nimage_path|is_real\na|1\nb|0\n"s, "path,class\na,human\nb,AI\n"s,
        "path,label,split\na,0,NA\npath,label,split\nb,1,\n"s,
        "path\tlabel\tprompt\na\t0\t\"Starry night\nb\t1\ta 12\" record\n"s,
        "path,label,prompt\na,0,\"two,\nlines\"\nb,1,\"Stop\" sign\n"s,
        "\xff\xfep\0a\0t\0h\0\t\0l\0a\0b\0e\0l\0\n\0a\0\t\0"
        "0\0\n\0b\0\t\0"
        "1\0"s}) {
    CAPTURE(text);
    CHECK(fixture.read_list(text) == "a=0 b=1");
  }
  CHECK(fixture.read_list("x,y\na,coco\nb,sd\n", {{{"coco"}, {"sd"}}, "x", "y"}) == "a=0 b=1");
  CHECK(fixture.read_list("path,label\na,0\n", {.label_column = "y"}) ==
        Containing{"are path, label"});
}

TEST_CASE("a list that contradicts itself is rejected until a flag resolves it") {
  const DatasetFixture fixture;
  const std::string inverted = "path,label\nreal/a,1\nfake/b,0\n";
  CHECK(fixture.read_list(inverted) == Containing{"2 of 2 labels contradict their directory"});
  CHECK(fixture.read_list(inverted, {{.real = {"1"}}}) == "real/a=0 fake/b=1");
  CHECK(fixture.read_list(inverted, {.label_column = "label"}) == "real/a=1 fake/b=0");
  CHECK(fixture.read_list("path,label,label_str\na,1,real\n") == Containing{"\"label_str\""});
  CHECK(fixture.read_list("path,label,prompt\na.png,0,\"x\nb.png,1,12\"\n") ==
        Containing{"line 2: a quote opens a cell that ends on line 3"});
}

TEST_CASE("a label must agree with a column of true labels beside it") {
  const DatasetFixture fixture;
  const std::string predictions = "path,true_label,label\na,0,0\nb,1,0\n";
  CHECK(fixture.read_list(predictions) == Containing{"pass --label-column \"true_label\""});
  CHECK(fixture.read_list(predictions, {.label_column = "true_label"}) == "a=0 b=1");
  CHECK(fixture.read_list("path,label,ground_truth\na,0,\nb,1,masks/b.png\n") == "a=0 b=1");
}

TEST_CASE("a row with R's row name is rejected with a hint") {
  CHECK(DatasetFixture().read_list("path\tlabel\n1\ta\t0\n") == Containing{"row.names = FALSE"});
}

TEST_CASE("the error for a file that is not CSV names its format") {
  const DatasetFixture fixture;
  CHECK(fixture.read_list("PK\3\4") == Containing{"zip archive"});
  CHECK(fixture.read_list(std::string(257, 'a') + "ustar\0"s) == Containing{"tar archive"});
  CHECK(fixture.read_list("\3757zXZ") == Containing{"xz archive"});
  CHECK(fixture.read_list("\x89PNG\r\n") == Containing{"an image"});
  CHECK(fixture.read_list("PAR1") == Containing{"Parquet"});
  CHECK(fixture.read_list("[\n {\"path\": \"a\"}]") == Containing{"JSON"});
}

TEST_CASE("a list of absolute paths inside a test directory is held out") {
  const DatasetFixture fixture({"test_set/real/1.png", "test_set/fake/1.png"});
  const std::string list = fixture.write(
      "list.csv", std::format("path\n{0}/real/1.png\n{0}/fake/1.png\n", fixture / "test_set"));
  CHECK(find_dataset(list).samples.at(0).split == Split::test);
}

TEST_CASE("another program's path finds its sample by trailing components") {
  const Dataset data{
      "/sets/d", {{"real/0.png", false, {}}, {"fake/0.png", true, {}}, {"fake/1.png", true, {}}}};
  const PathIndex index(data);
  CHECK(index.find_sample("1.png") == 2);
  CHECK(index.find_sample("../d/fake/0.png") == 1);
  CHECK(index.find_sample("C:/other/real/0.png") == 0);
  for (const char* path : {"0.png", "ake/1.png", "other/1.png"})
    CHECK_FALSE(index.find_sample(path));
}

struct ExpectedImage {
  bool generated;
  Split split;
};

// Writes a random tree, with cache directories and symbolic links. Returns its images by canonical
// path.
std::map<std::string, ExpectedImage> write_random_tree(const DatasetFixture& fixture,
                                                       Random& random) {
  std::map<std::string, ExpectedImage> images;
  const auto& [real, generated] = kClassPairs[random.sample_uniform_int(std::ssize(kClassPairs))];
  const std::string prefix = pick_random(random, {"", "ai/", "real_vs_fake/", "Fake Images/v2/"});
  const bool is_split_outermost = random.sample_uniform_int(2) == 0;
  std::string train_paths[2];
  for (const auto& [split_name, split] :
       {std::pair<std::string, Split>{pick_random(random, {"train", "Training Set"}), Split::train},
        {pick_random(random, {"val", "dev", "val2017"}), Split::validation},
        {pick_random(random, {"test", "holdout", "test_set", "evaluation"}), Split::test}}) {
    if (split != Split::train && random.sample_uniform_int(3) == 0) continue;
    for (const bool is_generated : {false, true}) {
      const std::string& class_name = is_generated ? generated : real;
      const std::string directory =
          prefix +
          (is_split_outermost ? split_name + "/" + class_name : class_name + "/" + split_name) +
          "/";
      for (int i = 0; i < 4; ++i) {
        const std::string name = std::format(
            "{}{}{}.png", directory, pick_random(random, {"", "cats/", "nature/", "flux/dev/"}), i);
        train_paths[is_generated] =
            split == Split::train ? fixture / name : train_paths[is_generated];
        images[fs::canonical(fixture.write(
            name, encode_png(make_random_image(16, 16, std::hash<std::string>()(name)))))] = {
            is_generated, split};
      }
      fixture.write(directory + pick_random(random, {".git/", "@eaDir/", "__MACOSX/"}) + "0.png",
                    "");
      if (random.sample_uniform_int(3) > 0) continue;
      fs::create_symlink(train_paths[is_generated], fixture / (directory + "link.png"));
      Split& target_split = images[fs::canonical(train_paths[is_generated])].split;
      target_split = std::max(target_split, split);
    }
  }
  return images;
}

TEST_CASE("property: no image gets a label that contradicts its path, and none is in two splits") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const DatasetFixture fixture;
    const std::map<std::string, ExpectedImage> images = write_random_tree(fixture, random);
    const Dataset data = find_dataset(fixture.path());
    std::set<std::string> found_paths;
    std::string windows_list = "filename\r\n";
    for (int64_t i = 0; i < data.size(); ++i) {
      const std::string path = fs::canonical(data.get_path(i));
      CAPTURE(path);
      REQUIRE(images.contains(path));
      CHECK(found_paths.insert(path).second);
      CHECK(data.samples[i].generated == images.at(path).generated);
      CHECK(data.samples[i].split == images.at(path).split);
      windows_list += data.samples[i].path + "\r\n";
    }
    CHECK(found_paths.size() == images.size());

    std::ranges::replace(windows_list, '/', '\\');
    CHECK(fixture.read_list(windows_list) == format_samples(data));

    const TrainingData parts = split_for_training({fixture.path(), "", 0.25, seed});
    std::set<std::string> used_paths;
    for (const Dataset* part : {&parts.train, &parts.validation}) {
      for (int64_t i = 0; i < part->size(); ++i) {
        const std::string path = fs::canonical(part->get_path(i));
        CHECK(used_paths.insert(path).second);
        CHECK(images.at(path).split <= (part == &parts.train ? Split::train : Split::validation));
      }
    }
  }
}

}  // namespace
}  // namespace patchcraft::tests
