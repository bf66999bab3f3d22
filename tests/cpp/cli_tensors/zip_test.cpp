#include "zip.hpp"

#include "test_support.hpp"

namespace pumice::cli {
namespace {

TEST(Zip, WritesMoreMembersThanFitWithoutZip64) {
  std::vector<ZipMember> members;
  for (int i = 0; i <= UINT16_MAX; ++i) members.push_back({text("/{}", i), {static_cast<std::byte>(i)}});
  const std::vector<ZipMember> read = parse_zip(serialize_zip(members));
  EXPECT_TRUE(std::ranges::equal(read, members, [](const ZipMember& a, const ZipMember& b) {
    return a.name == b.name && a.contents == b.contents;
  }));
}

}  // namespace
}  // namespace pumice::cli
