// The functions on stored scales and codes that Python calls. python/preamp/_native.py has their signatures.
#include "preamp/scales.h"

#include "bindings/options.h"

namespace preamp::bindings {
namespace {

ffi::Any describe_quantized(const Options& options, const ffi::Array<std::int64_t>& shape, int groups) {
  return translating_errors([&] { return describe(recipe_specs(read_recipe(options), dims_of(shape), groups)); });
}

QuantizedView read_stored(Arguments& arguments, const Format& format) {
  QuantizedView quantized;
  arguments.read(quantized, format);
  arguments.read(quantized.group_offsets, "group_offsets");
  return quantized;
}

ffi::Function make_dequantizer(const Options& options) {
  return packed([format = translating_errors([&] { return read_format(options); })](Arguments arguments) {
    const QuantizedView quantized = read_stored(arguments, format);
    TensorView out;
    arguments.read(out, "out");
    dequantize(format, quantized, out, {stream_of(out.device), {}});
    return ffi::Any();
  });
}

ffi::Function make_converter(const Options& from) {
  const auto to = from.at("target").cast<Options>();
  return packed([formats = translating_errors([&] { return std::pair(read_format(from), read_format(to)); })](
                    Arguments arguments) {
    const QuantizedView quantized = read_stored(arguments, formats.first);
    TensorView out;
    arguments.read_scales(out, formats.second);
    convert_scales(formats.first, quantized, formats.second, out, {stream_of(out.device), {}});
    return ffi::Any();
  });
}

ffi::Function make_updater(const Options& options) {
  const ScaleUpdate update{translating_errors([&] { return read_format(options); }), options.at("margin").cast<int>(),
                           options.at("most_recent").cast<bool>()};
  return packed([update](Arguments arguments) {
    TensorView history;
    TensorView scales;
    arguments.read(history, "history");
    arguments.read(scales, "scale");
    update_scales(update, history, scales, {stream_of(history.device), {}});
    return ffi::Any();
  });
}

std::vector<TensorView> read_list(Arguments& arguments, int count, bool transposed) {
  std::vector<TensorView> views(count);
  for (TensorView& view : views) {
    arguments.read(view, "scales");
    if (!transposed || view.shape.rank() != 2) continue;
    std::swap(view.shape[0], view.shape[1]);
    std::swap(view.strides[0], view.strides[1]);
  }
  return views;
}

ffi::Function make_checker(const Options& options) {
  return packed([format = translating_errors([&] { return read_format(options); })](Arguments arguments) {
    check_quantized(format, read_stored(arguments, format));
    return ffi::Any();
  });
}

ffi::Function make_swizzler(const Options& options) {
  return packed([columnwise = options.at("transposed").cast<bool>()](Arguments arguments) {
    TensorView buffer;
    arguments.read(buffer, "out");
    swizzle_scales(read_list(arguments, arguments.remaining(), columnwise), buffer, {stream_of(buffer.device), {}});
    return ffi::Any();
  });
}

ffi::Function make_unswizzler(const Options& options) {
  return packed([columnwise = options.at("transposed").cast<bool>()](Arguments arguments) {
    const std::vector swizzled = read_list(arguments, arguments.remaining() / 2, false);
    unswizzle_scales(swizzled, read_list(arguments, arguments.remaining(), columnwise),
                     {stream_of(swizzled.at(0).device), {}});
    return ffi::Any();
  });
}

}  // namespace
}  // namespace preamp::bindings

TVM_FFI_DLL_EXPORT_TYPED_FUNC(describe_quantized, preamp::bindings::describe_quantized)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_dequantize, preamp::bindings::make_dequantizer)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_convert, preamp::bindings::make_converter)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_update, preamp::bindings::make_updater)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_check, preamp::bindings::make_checker)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_swizzle, preamp::bindings::make_swizzler)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_unswizzle, preamp::bindings::make_unswizzler)
