#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace memplan {

// In the order of PyTorch's type promotion.
enum class DType : std::uint8_t { boolean, uint8, int8, int32, int64, float8, float16, bfloat16, float32, float64 };

constexpr Bytes size_of(DType dtype) {
  switch (dtype) {
    case DType::float16:
    case DType::bfloat16: return 2;
    case DType::int32:
    case DType::float32: return 4;
    case DType::int64:
    case DType::float64: return 8;
    default: return 1;
  }
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::float8; }
constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

constexpr DType promote(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return DType::float32;
  return a > b ? a : b;
}

// PyTorch's name, without the "torch." prefix.
constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::boolean: return "bool";
    case DType::uint8: return "uint8";
    case DType::int8: return "int8";
    case DType::int32: return "int32";
    case DType::int64: return "int64";
    case DType::float8: return "float8_e4m3fn";
    case DType::float16: return "float16";
    case DType::bfloat16: return "bfloat16";
    case DType::float32: return "float32";
    case DType::float64: return "float64";
  }
  return "";
}

}  // namespace memplan
