#include "src/cpu/bands.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace preamp::cpu {
namespace {

constexpr i64 kRowsInBand = 32;
constexpr int kMostColumns = 1 << 16;
constexpr int kSquareBytes = 16;

bool is_copied(const RowPass& pass, int slot) {
  const Stages& stages = pass.stages;
  if (!stages.has(slot) || slot == kCodes || is_statistic(slot) || stages.width > kMostColumns) return false;
  const int item = item_bytes(stages.type[slot]);
  return pass.arguments.operand[slot].row_stride == item && pass.arguments.column_stride[slot] != item &&
         (stages.streams(slot) || stages.writes(slot));
}

/// The odd cache line keeps the rows from sharing cache sets.
i64 pitch_of(const Stages& stages, int slot) {
  return round_up(stages.width * item_bytes(stages.type[slot]), 128) + 64;
}

/// Interleaving the first half of a square's lines with the second, once for each bit of an index, transposes it.
template <class Item, std::size_t... kIndex>
void transpose(u8* const* to, u8* const* from, std::index_sequence<kIndex...> /*indices*/) {
  using Line [[gnu::vector_size(kSquareBytes)]] = Item;
  constexpr std::size_t kCount = sizeof...(kIndex);
  Line lines[kCount];
  (std::memcpy(&lines[kIndex], from[kIndex], kSquareBytes), ...);
  PREAMP_UNROLL
  for (std::size_t done = 1; done < kCount; done *= 2) {
    const Line before[] = {lines[kIndex]...};
    PREAMP_UNROLL
    for (std::size_t i = 0; i < kCount / 2; ++i) {
      const Line a = before[i];
      const Line b = before[i + kCount / 2];
      lines[2 * i] = __builtin_shufflevector(a, b, (kIndex / 2 + kIndex % 2 * kCount)...);
      lines[2 * i + 1] = __builtin_shufflevector(a, b, (kIndex / 2 + kIndex % 2 * kCount + kCount / 2)...);
    }
  }
  (std::memcpy(to[kIndex], &lines[kIndex], kSquareBytes), ...);
}

/// Copies up to a square's side of columns, each of which has `rows` adjacent items.
template <class Item, bool kInward>
void copy_columns(u8* const* starts, int columns, u8* dense, i64 pitch, i64 rows) {
  constexpr int kSide = kSquareBytes / sizeof(Item);
  constexpr i64 kItem = sizeof(Item);
  i64 row = 0;
  for (; columns == kSide && row + kSide <= rows; row += kSide) {
    u8* across[kSide];
    u8* along[kSide];
    for (int i = 0; i < kSide; ++i) {
      across[i] = starts[i] + row * kItem;
      along[i] = dense + (row + i) * pitch;
    }
    transpose<Item>(kInward ? along : across, kInward ? across : along, std::make_index_sequence<kSide>{});
  }
  for (; row < rows; ++row) {
    for (int i = 0; i < columns; ++i) {
      u8* const across = starts[i] + row * kItem;
      u8* const along = dense + row * pitch + i * kItem;
      std::memcpy(kInward ? along : across, kInward ? across : along, kItem);
    }
  }
}

/// `column(c)` is the address of the band's first row in that column.
template <class Item, class Column>
void copy_band(Column column, u8* dense, i64 pitch, i64 rows, int width, bool inward) {
  constexpr int kSide = kSquareBytes / sizeof(Item);
  constexpr int kColumnsAhead = 64;
  for (int first = 0; first < width; first += kSide) {
    const int columns = std::min(kSide, width - first);
    u8* starts[kSide] = {};
    for (int i = 0; i < columns; ++i) {
      starts[i] = column(first + i);
      const u8* const ahead = column(first + i + kColumnsAhead);
      for (i64 byte = 0; byte < rows * i64{sizeof(Item)}; byte += 64) __builtin_prefetch(ahead + byte, 0, 2);
    }
    (inward ? copy_columns<Item, true> : copy_columns<Item, false>)(starts, columns, dense + first * sizeof(Item),
                                                                    pitch, rows);
  }
}

}  // namespace

i64 band_bytes(const RowPass& pass) {
  i64 bytes = 0;
  for (int slot = 0; slot < kSlots; ++slot)
    bytes += is_copied(pass, slot) ? kRowsInBand * pitch_of(pass.stages, slot) : 0;
  return bytes;
}

Bands::Bands(const RowPass& pass, u8* memory) : original_(pass), copied_(pass) {
  const Stages& stages = pass.stages;
  RowArguments& arguments = copied_.arguments;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (!is_copied(pass, slot)) continue;
    buffer_[slot] = std::exchange(memory, memory + kRowsInBand * pitch_of(stages, slot));
    i64 stride = arguments.operand[slot].row_stride = pitch_of(stages, slot);
    arguments.column_stride[slot] = item_bytes(stages.type[slot]);
    for (int axis = 0; axis < stages.outer_row_axes + stages.outer_column_axes; ++axis) {
      if (axis == stages.outer_row_axes) stride = arguments.column_stride[slot];
      stride = arguments.outer[axis].stride[slot] = stride * arguments.outer[axis].inner_size;
    }
  }
}

i64 Bands::open(i64 begin, i64 end) {
  const RowArguments& arguments = original_.arguments;
  const i64 run = original_.stages.outer_row_axes > 0 ? arguments.outer[0].inner_size : arguments.rows;
  band_ = {begin, std::min({end, begin + kRowsInBand - begin % run % kRowsInBand, begin + run - begin % run})};
  for (int slot = 0; slot < kSlots; ++slot) {
    if (buffer_[slot] == nullptr) continue;
    copied_.arguments.operand[slot].data = buffer_[slot] - begin * pitch_of(original_.stages, slot);
    if (original_.stages.streams(slot)) copy(slot, true);
  }
  return band_.end;
}

void Bands::close() const {
  for (int slot = 0; slot < kSlots; ++slot) {
    if (buffer_[slot] != nullptr && original_.stages.writes(slot)) copy(slot, false);
  }
}

void Bands::copy(int slot, bool inward) const {
  const Stages& stages = original_.stages;
  u8* const start = row_start(original_.arguments, stages.outer_row_axes, slot, band_.begin);
  const bool folded = is_folded(stages, original_.arguments, slot);
  const auto column = [&, stride = original_.arguments.column_stride[slot]](int index) {
    return start + (folded ? column_offset(stages, original_.arguments, slot, index) : index * stride);
  };
  const auto copier =
      stages.type[slot] == DType::float32 ? copy_band<u32, decltype(column)> : copy_band<u16, decltype(column)>;
  copier(column, buffer_[slot], pitch_of(stages, slot), band_.end - band_.begin, stages.width, inward);
}

}  // namespace preamp::cpu
