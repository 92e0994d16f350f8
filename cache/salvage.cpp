// The layouts read here are those of "Database File Format" in SQLite's documentation.
#include "cache/salvage.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "cache/format.hpp"
#include "support/file.hpp"

namespace attnjit::cache {
namespace {

// Takes fields off the front of some bytes. Past their end, it gives zeros.
class Reader {
 public:
  explicit Reader(std::string_view bytes, std::size_t start = 0) : rest_(bytes) { take(start); }

  std::string_view take(std::size_t size) {
    const std::string_view field = rest_.substr(0, size);
    rest_.remove_prefix(field.size());
    return field;
  }

  std::uint64_t big_endian(std::size_t size) {
    std::uint64_t value = 0;
    for (const unsigned char byte : take(size)) value = value << 8 | byte;
    return value;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int i = 0; i < 8; ++i) {
      const std::uint64_t byte = big_endian(1);
      value = value << 7 | (byte & 0x7f);
      if (byte < 0x80) return value;
    }
    return value << 8 | big_endian(1);
  }

 private:
  std::string_view rest_;
};

// The database's pages: with its log, each in its last committed version.
class Pages {
 public:
  Pages(const std::filesystem::path& database, bool with_log) : file_(File::open(database)) {
    count_ = (file_status(database).value_or(FileStatus{}).size + kPageBytes - 1) / kPageBytes;
    const std::string log = database.string() + "-wal";
    if (with_log && file_status(log)) index_log(log_.emplace(File::open(log)));
  }

  bool has_log() const { return !logged_.empty(); }
  std::uint64_t bytes() const { return (count_ + logged_.size()) * kPageBytes; }

  void for_each(const std::function<void(std::string_view)>& visit) const {
    for (std::uint64_t number = 1; number <= count_; ++number) visit(read(number));
    for (auto page = logged_.upper_bound(count_); page != logged_.end(); ++page) {
      visit(read(page->first));
    }
  }

  // A page that the disk cannot give is as good as a missing one.
  std::string read(std::uint64_t number) const try {
    if (const auto page = logged_.find(number); log_ && page != logged_.end()) {
      return log_->read_at(page->second, kPageBytes);
    }
    if (number == 0) return {};
    return file_.read_at(static_cast<std::int64_t>(number - 1) * kPageBytes, kPageBytes);
  } catch (const Error&) {
    return {};
  }

 private:
  void index_log(const File& log) {
    constexpr int kLogHeader = 32;
    constexpr int kFrameHeader = 24;
    const std::string salt = log.read_at(16, 8);
    std::map<std::uint64_t, std::int64_t> uncommitted;
    for (std::int64_t offset = kLogHeader;; offset += kFrameHeader + kPageBytes) {
      const std::string header = log.read_at(offset, kFrameHeader);
      Reader frame(header);
      const std::uint64_t page = frame.big_endian(4);
      const bool commits = frame.big_endian(4) != 0;
      if (header.size() < kFrameHeader || frame.take(8) != salt) return;
      uncommitted[page] = offset + kFrameHeader;
      if (!commits) continue;
      for (const auto& [number, place] : uncommitted) logged_[number] = place;
      uncommitted.clear();
    }
  }

  File file_;
  std::optional<File> log_;
  std::uint64_t count_ = 0;
  std::map<std::uint64_t, std::int64_t> logged_;
};

// The payload of a table leaf's cell: a part in the page, then a chain of overflow pages.
std::string read_payload(const Pages& pages, Reader cell) {
  constexpr std::uint64_t kMostLocal = kPageBytes - 35;
  constexpr std::uint64_t kLeastLocal = (kPageBytes - 12) * 32 / 255 - 23;
  constexpr std::uint64_t kPerOverflowPage = kPageBytes - 4;
  const std::uint64_t size = cell.varint();
  cell.varint();  // the row id
  if (size <= kMostLocal) return std::string(cell.take(size));
  // This also ends a chain that runs in a circle.
  if (size > 2 * kMaxEntryBytes || size > pages.bytes()) return {};

  const std::uint64_t local = kLeastLocal + (size - kLeastLocal) % kPerOverflowPage;
  std::string payload(cell.take(local <= kMostLocal ? local : kLeastLocal));
  for (std::uint64_t next = cell.big_endian(4); payload.size() < size;) {
    const std::string page = pages.read(next);
    if (page.size() <= 4) return {};
    Reader overflow(page);
    next = overflow.big_endian(4);
    payload += overflow.take(size - payload.size());
  }
  return payload;
}

// A payload read as a row of `entries`: a header of column types, then the values.
class Row {
 public:
  explicit Row(std::string_view payload) {
    Reader header(payload);
    Reader body(payload, header.varint());
    for (std::string_view& value : values_) {
      constexpr std::array<int, 12> kWidths = {0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0};
      constexpr std::uint64_t kTheNumberOne = 9;
      const std::uint64_t type = header.varint();
      value = body.take(type < kWidths.size() ? kWidths[type] : (type - 12) / 2);
      if (type == kTheNumberOne) value = "\1";
    }
  }

  std::string_view bytes(int column) const { return values_[column]; }
  // No column holds a negative number.
  std::int64_t integer(int column) const {
    return static_cast<std::int64_t>(Reader(values_[column]).big_endian(8));
  }

 private:
  std::array<std::string_view, kColumnCount> values_;
};

void visit_leaves(const Pages& pages, const Visit& visit) {
  constexpr std::uint64_t kTableLeaf = 0x0d;
  pages.for_each([&](std::string_view page) {
    if (Reader(page).big_endian(1) != kTableLeaf) return;
    const std::uint64_t cells = Reader(page, 3).big_endian(2);
    Reader offsets(page, 8);
    for (std::uint64_t i = 0; i < std::min<std::uint64_t>(cells, kPageBytes / 32); ++i) {
      const std::string payload = read_payload(pages, Reader(page, offsets.big_endian(2)));
      if (const Record record = record_from(Row(payload)); is_sound(record)) visit(record);
    }
  });
}

}  // namespace

void salvage_records(const std::filesystem::path& database, const Visit& visit) {
  const Pages latest(database, /*with_log=*/true);
  visit_leaves(latest, visit);
  // The log may be that of another database, which this one was copied over.
  if (latest.has_log()) visit_leaves(Pages(database, /*with_log=*/false), visit);
}

}  // namespace attnjit::cache
