// Which rows a block visits, and where in them a thread's chunks lie.
#pragma once

#include "kernels/vendor.h"

namespace preamp::device {

/// A block's share of the rows: one part of every `stride`-th block of rows in a group, from `block` on.
template <RowConfig kConfig>
struct Route {
  static constexpr u32 kParts = kConfig.geometry.parts;
  /// Otherwise the grid is the shares, and the rows are one group.
  static constexpr bool kSliced = kParts > 1 || has_partial_sums(kConfig);

  static constexpr bool kCounts = kConfig.stages.limits_rows();
  /// The next pass starts with the rows that this one leaves in the cache.
  static constexpr bool kBackwards = kConfig.stages.task == Task::measure && kConfig.geometry.persistent == 0;

  u32 team;
  u32 part = 0;
  u32 block;
  u32 stride = grid_blocks();
  i64 first_row = 0;
  i64 end_row;
  u32 end_block;
  bool stores = true;  // not in the steps before the last

  PREAMP_INLINE static int step(const RowArguments& arguments) {
    return kConfig.geometry.clustered != 0 ? kInOneLaunch : arguments.step;
  }
  /// A step that merges records needs one part of each row.
  PREAMP_INLINE static u32 parts_in_step(const RowArguments& arguments) {
    return step(arguments) != kInOneLaunch && step(arguments) % 2 != 0 ? 1 : kParts;
  }
  PREAMP_INLINE static u32 shares(const RowArguments& arguments) {
    return static_cast<u32>(arguments.groups * arguments.slices) * parts_in_step(arguments);
  }

  PREAMP_INLINE Route(const RowArguments& arguments, u32 share)
      : team(share), block(share), end_row(valid_rows(kConfig.stages, arguments)), end_block(arguments.row_blocks) {
    // A column-wise copy has zeros in place of the rows that are not valid.
    if constexpr (kCounts && (kConfig.stages.copies_columns == 0 || kConfig.stages.task == Task::measure))
      end_block = static_cast<u32>(blocks_of_rows(kConfig, end_row));
    if constexpr (kParts > 1) {
      team = parts_in_step(arguments) == 1 ? share : share / kParts;
      part = parts_in_step(arguments) == 1 ? 0 : share % kParts;
      stores = step(arguments) == kInOneLaunch || step(arguments) == 2 * exchanges(kConfig.stages);
    }
    if constexpr (kSliced) {
      stride = static_cast<u32>(arguments.slices);
      block = team;
    }
    if constexpr (kBackwards) block = arguments.row_blocks - 1 - block;
    if constexpr (kConfig.stages.sums_modulation != 0) {
      block = team % stride;
      first_row = team / stride * arguments.group_rows;
      end_row = first_row + arguments.group_rows;
    }
  }

  [[nodiscard]] PREAMP_INLINE u32 block_at(u32 turn) const {
    constexpr u32 kTogether = at_least(kConfig.geometry.band_turns, 1);
    return (block + turn / kTogether * stride) * kTogether + turn % kTogether;
  }
};

/// Elements that a thread does not hold are zero between stages, so reductions and rotations need no mask.
template <RowConfig kConfig>
struct Place {
  static constexpr Geometry kGeometry = kConfig.geometry;
  static constexpr int kWidth = kConfig.stages.width;
  static constexpr u32 kTilesPerBlock = kGeometry.threads / kGeometry.lanes;
  /// Those that a rotation adds, past a row of whole tiles.
  static constexpr bool kHasIdleTiles =
      kConfig.stages.rotation.is_shared() && kWidth % kGeometry.span() == 0 && kGeometry.part_span() > kWidth;

  i64 row;
  i64 block_row;  // the block's first
  i64 end_row;
  bool real = true;  // if not, the thread is past the rows, and goes through the motions of the last
  bool stores;       // as the route does
  bool live;         // this thread stores its chunks
  u32 lane = thread_index() % kGeometry.lanes;
  u32 tile = thread_index() / kGeometry.lanes;  // within the part
  u32 row_in_block = 0;
  u32 part;
  u32 first_column;
  u32 phase;  // alternates as a block loops, so that one row's shared memory is not the next one's

  PREAMP_INLINE Place(const Route<kConfig>& route, u32 turn)
      : block_row(route.first_row + i64{route.block_at(turn)} * kGeometry.block_rows()),
        end_row(route.end_row),
        stores(route.stores),
        live(route.stores),
        part(route.part),
        phase(turn % 2) {
    if constexpr (kConfig.stages.tiled != 0) {
      row_in_block = tile;
      tile = route.block_at(turn) % kGeometry.tiles;
      block_row = i64{route.block_at(turn) / kGeometry.tiles} * kTileSide;
      row = block_row + row_in_block;
    } else if constexpr (kGeometry.whole_rows == 0) {
      tile += route.block_at(turn) * kTilesPerBlock;
      row = tile / kGeometry.tiles;
      tile %= kGeometry.tiles;
    } else {
      if constexpr (kGeometry.interleaved != 0) {
        constexpr u32 kWarpRows = kWarp / kGeometry.lanes;
        row_in_block = tile / (kWarpRows * kGeometry.tiles) * kWarpRows + tile % kWarpRows;
        tile = tile / kWarpRows % kGeometry.tiles;
      } else if constexpr (kGeometry.block_rows() > 1) {
        row_in_block = tile / kGeometry.tiles;
        tile %= kGeometry.tiles;
      }
      row = block_row + row_in_block;
    }
    if constexpr (kGeometry.splits_rows != 0) live = tile * grid_portions() / kGeometry.tiles == portion_index();
    constexpr bool kSeveral =
        kGeometry.whole_rows != 0 ? kGeometry.block_rows() > 1 : kGeometry.tiles % kTilesPerBlock != 0;
    if constexpr (kSeveral || kConfig.stages.tiled != 0 || kGeometry.band_turns != 0) {
      real = row < end_row;
      live = live && real;
      row = real ? row : end_row - (Route<kConfig>::kCounts && end_row == 0 ? 0 : 1);
    }
    if constexpr (kGeometry.interleaved != 0) {
      first_column = part * kGeometry.part_span() + (lane * kGeometry.tiles + tile) * kChunk;
    } else {
      first_column = tile_column() + column_in_tile();
    }
  }

  /// These two where a tile is adjacent columns.
  [[nodiscard]] PREAMP_INLINE u32 tile_column() const { return (part * kGeometry.tiles + tile) * kGeometry.span(); }
  [[nodiscard]] PREAMP_INLINE u32 column_in_tile() const {
    return (kGeometry.quad_major != 0 ? lane / 4 * 4 * kGeometry.chunks + lane % 4 : lane) * kChunk;
  }

  [[nodiscard]] PREAMP_INLINE u32 column(u32 k) const { return first_column + k * kGeometry.step(); }

  /// Whether chunk k is inside the row for every thread, which spares it a test.
  PREAMP_INLINE static constexpr bool holds_everywhere(int k) {
    return kGeometry.parts * kGeometry.part_span() - (kGeometry.chunks - 1 - k) * kGeometry.step() <= kWidth;
  }

  /// Whether element i of chunk k is inside the row. A chunk needs only two tests, since only one is cut short.
  [[nodiscard]] PREAMP_INLINE bool holds(int k, int i = 0) const {
    if constexpr (kHasIdleTiles) return tile_column() < kWidth;
    return holds_everywhere(k) || static_cast<int>(column(k)) < kWidth - (i < kWidth % kChunk ? 0 : kWidth % kChunk);
  }

  [[nodiscard]] PREAMP_INLINE bool leads_row() const { return live && first_column == 0; }
  [[nodiscard]] PREAMP_INLINE bool leads_part() const { return tile == 0 && lane == 0; }
  [[nodiscard]] PREAMP_INLINE bool ends_part() const { return tile == kGeometry.tiles - 1; }

  PREAMP_INLINE static int columns_in_part(u32 part) {
    return kGeometry.parts == 1
               ? kWidth
               : at_most(kWidth - static_cast<int>(part) * kGeometry.part_span(), kGeometry.part_span());
  }
};

}  // namespace preamp::device
