// Every NVIDIA instruction that the kernels use. Inline PTX, because the toolkit's headers make compiling ten times
// slower.
#pragma once

#include "kernels/row_config.h"

namespace preamp::device {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
inline constexpr bool kHardwareFp8 = true;
#else
inline constexpr bool kHardwareFp8 = false;
#endif
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
inline constexpr bool kHardwareTransposition = true;
#else
inline constexpr bool kHardwareTransposition = false;
#endif
#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1000
inline constexpr bool kHardwareFp4 = true;
#else
inline constexpr bool kHardwareFp4 = false;
#endif

// Threads

PREAMP_INLINE u32 thread_index() { return threadIdx.x; }
PREAMP_INLINE u32 block_index() { return blockIdx.x; }
PREAMP_INLINE u32 grid_blocks() { return gridDim.x; }
PREAMP_INLINE u32 block_threads() { return blockDim.x; }
PREAMP_INLINE u32 portion_index() { return blockIdx.y; }
PREAMP_INLINE u32 grid_portions() { return gridDim.y; }
PREAMP_INLINE void sync_block() { __syncthreads(); }
PREAMP_INLINE void sync_warp() { asm volatile("bar.warp.sync -1;" ::: "memory"); }

/// A barrier for each aligned run of kThreads threads, of which a block of kBlock has at most 15.
template <int kThreads, int kBlock>
PREAMP_INLINE void sync_threads() {
  if constexpr (kThreads == kBlock) {
    sync_block();
  } else {
    asm volatile("bar.sync %0, %1;" : : "r"(1 + thread_index() / kThreads), "n"(kThreads) : "memory");
  }
}

PREAMP_INLINE bool rarely(bool condition) { return __builtin_expect(static_cast<long>(condition), 0) != 0; }

PREAMP_INLINE void wait_for_producer(bool release_consumer) {
#if __CUDA_ARCH__ >= 900
  if (release_consumer) asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Asks for bytes to be brought into the L2 cache. Address and size are multiples of 16.
PREAMP_INLINE void prefetch(const void* address, u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(address), "r"(bytes));
#endif
}

template <class Value>
struct WordsOf {
  u32 word[sizeof(Value) / 4];
};

template <class Value>
PREAMP_INLINE Value shuffle_xor(Value value, int mask) {
  auto words = __builtin_bit_cast(WordsOf<Value>, value);
  PREAMP_UNROLL
  for (u32& word : words.word) {
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(word) : "r"(word), "r"(mask));
  }
  return __builtin_bit_cast(Value, words);
}

/// The value of lane `source`, modulo kLanes, within each aligned group of kLanes lanes.
template <int kLanes, class Value>
PREAMP_INLINE Value broadcast(Value value, int source) {
  auto words = __builtin_bit_cast(WordsOf<Value>, value);
  PREAMP_UNROLL
  for (u32& word : words.word) {
    asm volatile("shfl.sync.idx.b32 %0, %1, %2, %3, -1;"
                 : "=r"(word)
                 : "r"(word), "r"(source), "n"((kWarp - kLanes) << 8 | 31));
  }
  return __builtin_bit_cast(Value, words);
}

PREAMP_INLINE bool any_lane(bool condition) {
  u32 votes = condition ? 1 : 0;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, -1;}" : "+r"(votes));
  return votes != 0;
}

PREAMP_INLINE int warp_max(int value) {
  asm volatile("redux.sync.max.s32 %0, %1, -1;" : "=r"(value) : "r"(value));
  return value;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes through it
PREAMP_INLINE void atomic_max(int* address, int value) {
  asm volatile("red.global.max.s32 [%0], %1;" : : "l"(address), "r"(value) : "memory");
}

/// A word that other blocks read or write while the kernel runs. A branch in place of `wanted` would wait for it at
/// once.
PREAMP_INLINE u64 load_shared_with_grid(const u64* address, bool wanted) {
  u64 word = 0;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.relaxed.gpu.global.b64 %0, [%1];}"
               : "=l"(word)
               : "l"(address), "r"(wanted ? 1 : 0));
  return word;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes through it
PREAMP_INLINE void store_shared_with_grid(u64* address, u64 word) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" : : "l"(address), "l"(word));
}

// Shared memory

/// What the launch asked for.
PREAMP_INLINE u8* dynamic_shared() {
  alignas(kLineBytes) extern __shared__ u8 dynamic_bytes[];
  return dynamic_bytes;
}

PREAMP_INLINE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

/// Starts to copy an aligned piece, of which only `present` bytes are read. The rest become zero.
template <int kBytes>
PREAMP_INLINE void start_copy(void* shared, const void* global, u32 present = kBytes) {
  if constexpr (kBytes == kWidestAccess) {  // NOLINT(bugprone-branch-clone): the assembly differs
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(shared)), "l"(global), "r"(present)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 :
                 : "r"(shared_address(shared)), "l"(global), "r"(present), "n"(kBytes)
                 : "memory");
  }
}

PREAMP_INLINE void end_batch_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but the thread's last kPending batches.
template <int kPending>
PREAMP_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

/// Each lane names 8 values of 16 bits. Word m of lane l is value l / 4 of lanes 8m + 2(l % 4) and the next.
template <int kWords>
PREAMP_INLINE void load_transposed(u32 (&word)[kWords], const void* shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
               : "r"(shared_address(shared))
               : "memory");
}

/// Only where kHardwareTransposition.
template <int kWords>
PREAMP_INLINE void store_transposed(void* shared, const u32 (&word)[kWords]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(shared)), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3])
               : "memory");
}

// Clusters, from sm_90 on. A mailbox is a word of shared memory that counts the bytes that other blocks send.

/// By one thread, before its block has met the cluster.
// NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes through it
PREAMP_INLINE void open_mailbox(u64* mailbox) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
               :
               : "r"(shared_address(mailbox))
               : "memory");
}

/// By one thread. Some of the bytes may have arrived already.
// NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes through it
PREAMP_INLINE void expect_mail(u64* mailbox, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
               :
               : "r"(shared_address(mailbox)), "r"(bytes)
               : "memory");
}

/// Every thread does both. If only some of a block's warps wait, compute-sanitizer's racecheck never returns.
PREAMP_INLINE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
PREAMP_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

/// The addresses are this block's own, and stand for the same places in block `rank` of the cluster.
PREAMP_INLINE void send_word(u32 rank, const u64* place, const u64* mailbox, u64 word) {
  asm volatile(
      "{.reg .b32 to, box; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 box, %2, %0;"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [to], %3, [box];}"
      :
      : "r"(rank), "r"(shared_address(place)), "r"(shared_address(mailbox)), "l"(word)
      : "memory");
}

/// Whether all the expected bytes have arrived. It may wait a little for them.
PREAMP_INLINE bool has_mail(const u64* mailbox) {
  u32 arrived = 0;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
               : "=r"(arrived)
               : "r"(shared_address(mailbox))
               : "memory");
  return arrived != 0;
}

// Scalars

/// Nibble i of `selector` picks result byte i from the eight bytes of (b, a); its top bit spreads that byte's sign.
PREAMP_INLINE u32 permute(u32 a, u32 b, u32 selector) {
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(selector));
  return a;
}

/// The bits of `a` where `mask` is set, and otherwise those of `b`.
PREAMP_INLINE u32 select_bits(u32 mask, u32 a, u32 b) {
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(a) : "r"(mask), "r"(a), "r"(b));
  return a;
}

/// The word that starts `bits % 32` bits into (high, low). The compiler leaves it in the branch where it stands.
PREAMP_INLINE u32 funnel_shift(u32 low, u32 high, u32 bits) {
  asm volatile("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(low) : "r"(low), "r"(high), "r"(bits));
  return low;
}

/// Stops the compiler from computing a value again wherever it is used.
PREAMP_INLINE float pinned(float value) {
  asm volatile("mov.b32 %0, %1;" : "=f"(value) : "f"(value));
  return value;
}

/// Hides which bits are known, so that adding a constant stays an addition, which an address gets for free.
PREAMP_INLINE u32 opaque(u32 value) {
  asm("mov.b32 %0, %1;" : "=r"(value) : "r"(value));
  return value;
}

struct Math {
  PREAMP_INLINE static float multiply_add(float a, float b, float c) {
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(a) : "f"(a), "f"(b), "f"(c));
    return a;
  }
  PREAMP_INLINE static float exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
  }
  PREAMP_INLINE static float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
  }
  PREAMP_INLINE static float inverse_sqrt(float x) {
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
  }
  PREAMP_INLINE static int to_e4m3(float value);
  template <class F>
  PREAMP_INLINE static F from_e4m3(int code);
};

// Pairs of 16-bit values in one word, the first in the low half

template <DType kType>
PREAMP_INLINE u32 pack_pair(float first, float second) {
  u32 pair = 0;
  if constexpr (kType == DType::bfloat16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  if constexpr (kType == DType::float16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

template <DType kType>
PREAMP_INLINE float unpack_pair(u32 pair, int half) {
  if constexpr (kType == DType::bfloat16) {
    return __builtin_bit_cast(float, half == 0 ? pair * 0x10000U : pair & 0xffff0000U);
  }
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<u16>(pair >> 16 * half)));
  return value;
}

/// The upper half of `word` in both halves, which an instruction that uses it gets for free.
PREAMP_INLINE u32 upper_half_twice(u32 word) {
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, high};}" : "=r"(word) : "r"(word));
  return word;
}

template <DType kType>
PREAMP_INLINE u32 pair_multiply_add(u32 a, u32 b, u32 c) {
  if constexpr (kType == DType::bfloat16) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  if constexpr (kType == DType::float16) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  return a;
}

template <DType kType>
PREAMP_INLINE u32 pair_multiply(u32 a, u32 b) {
  return pair_multiply_add<kType>(a, b, 0x80008000);
}

/// Limits each magnitude to the positive `limit`, and keeps its sign.
PREAMP_INLINE u32 bf16_pair_clamp(u32 pair, u32 limit) {
#if __CUDA_ARCH__ >= 860
  asm("min.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(pair), "r"(limit));
#else
  asm("{.reg .b32 t; min.bf16x2 t, %1, %2; max.bf16x2 %0, t, %3;}"
      : "=r"(pair)
      : "r"(pair), "r"(limit), "r"(limit | 0x80008000));
#endif
  return pair;
}

/// 1 in each half that is not zero.
PREAMP_INLINE u32 pair_nonzero(u32 pair) {
#if __CUDA_ARCH__ >= 900
  asm("min.u16x2 %0, %1, %2;" : "=r"(pair) : "r"(pair), "r"(0x00010001));
  return pair;
#else
  return (((pair & 0x7fff7fffU) + 0x7fff7fffU) | pair) >> 15 & 0x00010001U;
#endif
}

/// The larger magnitude of each value in two words, or NaN. Its sign is meaningless.
template <DType kType>
PREAMP_INLINE u32 larger_magnitude(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 860
#define PREAMP_MAX "max.NaN.xorsign.abs."
#else
#define PREAMP_MAX "max.NaN."
  constexpr u32 kMagnitudes = kType == DType::float32 ? 0x7fffffff : 0x7fff7fff;
  a &= kMagnitudes;
  b &= kMagnitudes;
#endif
  if constexpr (kType == DType::bfloat16) asm(PREAMP_MAX "bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  if constexpr (kType == DType::float16) asm(PREAMP_MAX "f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  if constexpr (kType == DType::float32) asm(PREAMP_MAX "f32 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
#undef PREAMP_MAX
  return a;
}

/// sum += A * B for a 16x16 A and a 16x8 B, in the fragment layout of PTX's mma.m16n8k16.
template <DType kType>
PREAMP_INLINE void matrix_multiply_add(float (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#define PREAMP_MMA(type)                                                    \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])     \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kType == DType::bfloat16) PREAMP_MMA("bf16");
  if constexpr (kType == DType::float16) PREAMP_MMA("f16");
#undef PREAMP_MMA
}

// Narrow codes

/// Two saturated FP8 codes.
template <DType kElement>
PREAMP_INLINE u16 to_fp8_pair(float first, float second) {
  u16 codes = 0;
  if constexpr (!kHardwareFp8) {
    codes = static_cast<u16>(encode<kElement>(first) | encode<kElement>(second) << 8);
  } else if constexpr (kElement == DType::float8_e4m3) {  // NOLINT(bugprone-branch-clone): the assembly differs
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(second), "f"(first));
  }
  return codes;
}

PREAMP_INLINE u32 join_halves(u16 first, u16 second) {
  u32 word = 0;
  asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(first), "h"(second));
  return word;
}

/// Code `index` of a word of codes.
template <DType kElement>
PREAMP_INLINE float from_code(u32 codes, int index) {
  if constexpr (kHardwareFp8 && kElement == DType::float8_e4m3) {
    u32 pair = 0;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<u16>(codes >> index / 2 * 16)));
    return unpack_pair<DType::float16>(pair, index % 2);
  }
  constexpr int kBits = encoding_of(kElement).bits;
  return decode<kElement>(static_cast<int>(codes >> index * kBits & ((1U << kBits) - 1)));
}

PREAMP_INLINE int Math::to_e4m3(float value) { return to_fp8_pair<DType::float8_e4m3>(value, 0.F); }
template <class F>
PREAMP_INLINE F Math::from_e4m3(int code) {
  return from_code<DType::float8_e4m3>(code, 0);
}

/// Eight saturated FP4 codes. Only where kHardwareFp4.
template <int kCount>
PREAMP_INLINE u32 to_fp4_word(const float (&value)[kCount]) {
  u32 codes = 0;
  asm("{.reg .b8 a, b, c, d;"
      "cvt.rn.satfinite.e2m1x2.f32 a, %2, %1; cvt.rn.satfinite.e2m1x2.f32 b, %4, %3;"
      "cvt.rn.satfinite.e2m1x2.f32 c, %6, %5; cvt.rn.satfinite.e2m1x2.f32 d, %8, %7;"
      "mov.b32 %0, {a, b, c, d};}"
      : "=r"(codes)
      : "f"(value[0]), "f"(value[1]), "f"(value[2]), "f"(value[3]), "f"(value[4]), "f"(value[5]), "f"(value[6]),
        "f"(value[7]));
  return codes;
}

}  // namespace preamp::device
